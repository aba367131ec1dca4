from misd import MisdError
from misd.backbones import int16


def has_int16():
    try:
        return bool(int16.kernel())
    except MisdError:
        return False
