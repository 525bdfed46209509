"""Returns at once, so that it is started again."""


def start(word):
    __runners__["shop.note"]("greeted", word)
