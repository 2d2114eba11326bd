from tests.backends.conftest import link, no_provider_settings

__all__ = ["link"]
