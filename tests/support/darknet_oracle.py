"""Runs Debian's libdarknet in its own process: `predict|train CFG WEIGHTS INPUT.npy OUTPUT`."""

import ctypes as c
import sys

import numpy as np

LIBRARY = "/usr/lib/darknet/libdarknet.so"
Floats = c.POINTER(c.c_float)


class Matrix(c.Structure):
    _fields_ = (("rows", c.c_int), ("columns", c.c_int), ("values", c.POINTER(Floats)))

    @classmethod
    def of(cls, array):
        return cls(*array.shape, (Floats * len(array))(*(r.ctypes.data_as(Floats) for r in array)))


class Data(c.Structure):
    _fields_ = (("size", c.c_int * 2), ("x", Matrix), ("y", Matrix), ("unused", c.c_void_p * 3))


def main(task, cfg, weights, inputs, output):
    darknet, x = c.CDLL(LIBRARY), np.load(inputs)
    darknet.load_network.restype, darknet.network_predict.restype = c.c_void_p, Floats
    net = c.c_void_p(darknet.load_network(cfg.encode(), weights.encode(), 0))
    count = darknet.network_outputs(net)
    if task == "predict":
        for step in x:
            y = darknet.network_predict(net, step.ctypes.data_as(Floats))
        np.save(output, np.ctypeslib.as_array(y, (count,)))
    else:
        truth = np.zeros((len(x), count), np.float32)
        darknet.train_network(net, Data(x=Matrix.of(x.reshape(len(x), -1)), y=Matrix.of(truth)))
        darknet.save_weights(net, output.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
