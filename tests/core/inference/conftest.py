from tests.adapters.models.conftest import link

__all__ = ["link"]
