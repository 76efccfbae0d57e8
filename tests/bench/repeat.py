"""repeat.py COUNT COMMAND...: prints each run's milliseconds, and the peak resident memory, as JSON."""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    times = []
    for _ in range(int(sys.argv[1])):
        began = time.perf_counter()
        subprocess.run(sys.argv[2:], check=True, stdout=subprocess.PIPE)
        times.append((time.perf_counter() - began) * 1000)
    print(json.dumps({"ms": times, "peak_kib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}))
