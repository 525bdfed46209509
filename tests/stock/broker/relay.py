"""A libzmq relay of the kind that Uyuni runs on its proxies."""

import sys
import threading

import zmq

context = zmq.Context()


def relay(front_kind, front_port, back_kind, back_port):
    front, back = context.socket(front_kind), context.socket(back_kind)
    front.bind(f"tcp://127.0.0.1:{front_port}")
    back.connect(f"tcp://127.0.0.1:{back_port}")
    zmq.proxy(front, back)


requests, publishes, master_requests, master_publishes = sys.argv[1:]
threading.Thread(target=relay, args=(zmq.ROUTER, requests, zmq.DEALER, master_requests)).start()
relay(zmq.XPUB, publishes, zmq.XSUB, master_publishes)
