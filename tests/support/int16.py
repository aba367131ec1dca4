from misd import MisdError
from misd.encoders import int16


def has_int16():
    try:
        return bool(int16.kernel())
    except MisdError:
        return False
