"""NMS within each class. That of depthai's parser ignores classes, so it loses one of two objects in one place."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def groups(detections: "list[Any]", iou: float, agnostic: bool = False) -> "list[list[Any]]":
    """Each survivor, the best first, with those that it suppresses behind it."""
    found: list[list[Any]] = []
    rivals: dict[int, list[Any]] = {}
    for each in sorted(detections, key=lambda each: -each.confidence):
        left, top, right, bottom = each.xmin, each.ymin, each.xmax, each.ymax
        area, others = (right - left) * (bottom - top), rivals.setdefault(0 if agnostic else each.label, [])
        for x0, y0, x1, y1, their_area, group in others if iou < 1 else ():
            if x0 < right and left < x1 and y0 < bottom and top < y1:
                shared = (min(right, x1) - max(left, x0)) * (min(bottom, y1) - max(top, y0))
                if shared > iou * (area + their_area - shared):
                    group.append(each)
                    break
        else:
            found.append([each])
            others.append((left, top, right, bottom, area, found[-1]))
    return found


def merged(group: "list[Any]", confident: float) -> "Any":
    """The survivor, moved to the mean of the confident ones, by their scores."""
    best, sure = group[0], [each for each in group if each.confidence >= confident]
    if len(sure) > 1:
        total = sum(each.confidence for each in sure)

        def mean(owners: "list[Any]", key: str) -> float:
            return sum(getattr(owner, key) * each.confidence for owner, each in zip(owners, sure)) / total

        tables = [each.getKeypoints() for each in sure]
        for points in zip(*tables):
            places, first = [each.imageCoordinates for each in points], points[0]
            first.imageCoordinates.x, first.imageCoordinates.y = mean(places, "x"), mean(places, "y")
            first.confidence = mean(list(points), "confidence")
        best.setOuterBoundingBox(*[mean(sure, key) for key in ("xmin", "ymin", "xmax", "ymax")])
        best.setKeypoints(tables[0])
    return best


def send_survivors(node: "Any", iou: float, agnostic: bool, merge_from: "float | None", min_score: float) -> None:
    while True:
        message = node.inputs["candidates"].get()
        found = [group for group in groups(message.detections, iou, agnostic) if group[0].confidence >= min_score]
        message.detections = [group[0] if merge_from is None else merged(group, merge_from) for group in found]
        node.outputs["survivors"].send(message)
