"""The NAPI and CNAPI stand-ins, on the lab's head node."""

from tests.support.cnapi import Cnapi
from tests.support.napi import Napi
from tests.support.triton import Triton


def lab_triton(lab, directory, cleanup):
    napi, cnapi = Napi(lab.head), Cnapi(lab.head)
    cleanup.callback(napi.close)
    cleanup.callback(cnapi.close)
    return Triton(directory, napi, cnapi, cleanup, net=10)
