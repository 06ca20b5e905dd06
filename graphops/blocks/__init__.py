"""Feature blocks, which compute the named features of timed questions. Each module and entry point adds one."""

from graphops.blocks.base import Block, BlockContext
from graphops.registry import Registry
from graphops.tables.joins import extended
from graphops.tables.scan import times_of

__all__ = ["BLOCKS", "Block", "BlockContext", "extended", "times_of"]

BLOCKS = Registry(Block, "block", __name__, "graphops.blocks")
