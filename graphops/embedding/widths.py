"""How wide a slab may be on each device. Sizing a job needs this, and should not wait for torch."""

NARROWEST_SLAB = 8
_CPU_ROW_BYTES = 256  # a wider row no longer fits the vector registers
_CUDA_COLUMNS = 256


def value_bytes(precision: str) -> int:
    return 2 if precision == "float16" else 4


def widest_slab(device_type: str, precision: str) -> int:
    return _CPU_ROW_BYTES // value_bytes(precision) if device_type == "cpu" else _CUDA_COLUMNS
