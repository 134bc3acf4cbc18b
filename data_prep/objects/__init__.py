"""Colored-object and Scene-object: COCO's objects on colours, and on scenes of Places365."""

from data_prep.objects.build import construction_steps, paste

__all__ = ["construction_steps", "paste"]
