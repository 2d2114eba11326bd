from tests.backends.conftest import link

__all__ = ["link"]
