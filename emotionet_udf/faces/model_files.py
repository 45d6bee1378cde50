"""MediaPipe's face networks, which ship in `networks/`."""

from pathlib import Path

NETWORKS = Path(__file__).with_name("networks")
FULL_RANGE = NETWORKS / "face_detection/face_detection_full_range_sparse.tflite"
SHORT_RANGE = NETWORKS / "face_detection/face_detection_short_range.tflite"
MESH = NETWORKS / "face_landmark/face_landmark.tflite"
