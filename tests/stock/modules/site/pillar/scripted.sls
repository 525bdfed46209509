#!py
def run():
    return {"scripted": [__grains__["id"], 1.5, None]}
