"""What the host adds to the models' results for a frame: its origin, identities and positions."""

import collections
import itertools
from typing import Any, Dict, Optional, Tuple

from ..cascade import detections_of
from ..locating import locate
from ..results import Entry
from ..tracking import Tracker
from .models import Models
from .sources import Frame


class Follower:
    """Each camera has trackers of its own. `fov` is the lens's, in degrees across the picture."""

    def __init__(self, models: Models, with_pictures: bool, fov: Optional[float] = None) -> None:
        if fov is not None and not 0 < fov < 180:
            raise ValueError("give the field of view in degrees, between 0 and 180")
        self._models, self._with_pictures, self._fov = models, with_pictures, fov
        self.crops = {name: each.crops for name, each in models.items()}
        self._trackers: Dict[Tuple[int, str], Tracker] = {}
        self._counts: Dict[int, Any] = collections.defaultdict(itertools.count)

    def completed(self, frame: Frame, entry: Entry) -> Entry:
        origin, camera = frame.origin, frame.origin.get("camera", 0)
        number = origin.get("frame", 0) if "file" in origin else origin["sequence"]
        for name, model in self._models.items():
            if model.about.track_from is not None:
                if (camera, name) not in self._trackers or number <= self._trackers[camera, name].frame:  # a new file
                    self._trackers[camera, name] = Tracker(model.about.track_from)
                self._trackers[camera, name].update(detections_of(name, self.crops, entry), number)
            if model.about.locates and frame.depth is not None:
                locate(detections_of(name, self.crops, entry), frame.depth, frame.size, self._fov)
        counted = {} if "file" in origin else {"frame": next(self._counts[camera])}
        return {**counted, **origin, **entry, **({"picture": frame.picture()} if self._with_pictures else {})}
