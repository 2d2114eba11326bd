import pytest

from gearshift.testing import ScriptedBackend, Turn
from gearshift_adapters.task_files import Row


@pytest.fixture
def rows():
    return [Row(f"t{n}", f"Double {n}.", 2 * n) for n in range(1, 5)]


@pytest.fixture
def pair():
    """Makes two models. The small one is wrong on odd numbers. `scale` stretches their times."""

    def pair(scale=1.0):
        def answer(request):
            n = int(request.messages[0].text.strip("Double ."))
            if request.model.id == "small":
                return Turn(f"It is {2 * n + n % 2}.", first_token=0.5 * scale, seconds=1 * scale)
            return Turn(f"It is {2 * n}.", first_token=2 * scale, seconds=5 * scale)

        backend = ScriptedBackend(then=answer)
        secret = {"api_key": "sk-secret", "price": (10, 10)}
        return backend, {"fast": backend.model("small", price=(1, 1)), "standard": backend.model("large", **secret)}

    return pair
