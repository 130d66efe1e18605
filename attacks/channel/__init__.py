"""Try many readings of the wire on traffic of one's own, and keep the best."""

from .attack import ChannelAttack

__all__ = ["ChannelAttack"]
