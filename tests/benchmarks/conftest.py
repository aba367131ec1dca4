import time

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture
def beside(benchmark, capsys):
    """Times our work and a peer's in one run, on one thread, and reports the ratio.

    The ratio is of processor time, so that other work on the machine does not enter it.
    """

    def compare(ours, peers, rounds=3, **times_the_work):
        def spent(work):
            start = time.process_time()
            result = work()
            return time.process_time() - start, result

        own, results = [], {}
        with threadpool_limits(1):
            benchmark.pedantic(lambda: own.append(spent(ours)), rounds=rounds)
            fastest, results["ours"] = min(own, key=lambda run: run[0])
            for name, peer in peers.items():
                runs = (spent(peer) for _ in range(rounds))
                seconds, results[name] = min(runs, key=lambda run: run[0])
                seconds *= times_the_work.get(name, 1)
                benchmark.extra_info[name] = seconds / fastest
                with capsys.disabled():
                    ratio = f"{fastest:.3f} s against {seconds:.3f} s, {seconds / fastest:.2f}x"
                    print(f"\n{benchmark.name} beside {name}: {ratio}")
        return results

    return compare
