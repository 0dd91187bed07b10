"""The least that any check must do. These import nothing of recoup's.

python -m timing.floors decode|read FOLDER
"""

import sys
from pathlib import Path


def decode(root):
    """Every frame, on one thread, with nothing done to it."""
    import av

    frames = 0
    for path in sorted(root.glob("videos/**/*.mp4")):
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            frames += sum(1 for _ in container.decode(video=0))
    return frames


def read(root):
    """Every row, into Arrow."""
    import pyarrow.parquet as pq

    files = sorted(root.glob("data/**/*.parquet"))
    return sum(pq.ParquetFile(path).read(use_threads=False).num_rows for path in files)


if __name__ == "__main__":
    print({"decode": decode, "read": read}[sys.argv[1]](Path(sys.argv[2])))
