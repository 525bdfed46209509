"""Plays one scene with libzmq's sockets, on loopback, until it is killed."""

import sys
import threading

import zmq

context = zmq.Context()
context.setsockopt(zmq.HEARTBEAT_IVL, 20)
context.setsockopt(zmq.HEARTBEAT_TIMEOUT, 60_000)


def connect(kind, port):
    socket = context.socket(kind)
    socket.connect(f"tcp://127.0.0.1:{port}")
    return socket


def bind(kind, port):
    socket = context.socket(kind)
    socket.bind(f"tcp://127.0.0.1:{port}")
    return socket


def ask(port):
    direct = context.socket(zmq.REQ)
    direct.setsockopt(zmq.IDENTITY, b"salt-req/minion/" + b"w" * 230)
    direct.connect(f"tcp://127.0.0.1:{port}")

    front = context.socket(zmq.ROUTER)
    front_port = front.bind_to_random_port("tcp://127.0.0.1")
    threading.Thread(target=zmq.proxy, args=(front, connect(zmq.DEALER, port))).start()
    for socket in (direct, connect(zmq.REQ, front_port)):
        for size in (0, 255, 256, 100_000):
            socket.send(b"x" * size)
            assert socket.recv() == b"x" * size

    dealer = connect(zmq.DEALER, port)
    messages = [[b"%d" % index, b"hop" * 80, b"", b"body"] for index in range(100)]
    for message in messages:
        dealer.send_multipart(message)
    assert [dealer.recv_multipart() for _ in messages] == messages
    print("answered")
    threading.Event().wait()


def answer(port):
    router = bind(zmq.ROUTER, port)
    print("listening")
    while True:
        identity, delimiter, body = router.recv_multipart()
        assert delimiter == b""
        router.send_multipart([identity, delimiter, body])


def relay(upstream, downstream):
    zmq.proxy(connect(zmq.XSUB, upstream), bind(zmq.XPUB, downstream))


def republish(upstream, downstream):
    subscriber, publisher = connect(zmq.SUB, upstream), bind(zmq.PUB, downstream)
    subscriber.subscribe(b"")
    while True:
        (body,) = subscriber.recv_multipart()
        publisher.send(body)


globals()[sys.argv[1]](*sys.argv[2:])
