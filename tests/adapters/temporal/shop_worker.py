"""The shop, for `gearshift worker`."""

import os

from tests.adapters.temporal.shop import shop

worker = shop(os.environ["SHOP_URL"], os.environ["SHOP_LEDGER"])
