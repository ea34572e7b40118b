"""Which number format this machine computes fastest in."""

from pathlib import Path

import tensorflow as tf

from tfbert.config import PRECISIONS, check_choice


def gpus() -> list[tf.config.PhysicalDevice]:
    return tf.config.get_visible_devices("GPU")


def policy(precision: str) -> str:
    """The Keras dtype policy for a `--precision`. Weights stay float32 under all of them."""
    check_choice("precision", precision, PRECISIONS)
    if precision == "auto":
        precision = _fastest()
    return precision if precision == "float32" else f"mixed_{precision}"


def _fastest() -> str:
    if gpus():
        major, _ = tf.config.experimental.get_device_details(gpus()[0]).get("compute_capability", (0, 0))
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    cpu = Path("/proc/cpuinfo")
    return "bfloat16" if cpu.exists() and {"avx512_bf16", "amx_bf16"} & {*cpu.read_text().split()} else "float32"
