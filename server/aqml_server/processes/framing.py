"""Length-prefixed pickles, for the socket pair between the server and a child process."""

import pickle

HEADER_BYTES = 8


def encode_frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER_BYTES) + body
