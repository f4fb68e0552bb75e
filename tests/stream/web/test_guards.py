import asyncio
import time

from willbuy.stream.web.guards import MAX_WAITING, Allowance, Refusal


def test_callers_wait_for_what_they_spend_and_too_many_are_refused():
    allowance = Allowance(share=0.1)

    async def call():
        try:
            async with allowance.turn():
                allowance.spend(0.0005)
                await asyncio.sleep(0)
        except Refusal as refusal:
            return refusal.status
        return time.monotonic()

    async def flood():
        return await asyncio.gather(*(call() for _ in range(MAX_WAITING + 5)))

    *served, a, b, c, d, e = asyncio.run(flood())
    assert {a, b, c, d, e} == {429} and served == sorted(served)
    assert served[-1] - served[0] > 0.3  # 64 ms at a tenth, less the burst; slowness only adds
