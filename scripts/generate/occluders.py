"""Hands, masks and other things drawn over a grey crop, since few labelled faces have any."""

import math

import cv2
import numpy as np

SIDE = 192
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32)
_CHEEKS = [50, 280, 118, 347, 151, 195]
_MASK_EDGE = [234, 93, 132, 58, 172, 136, 150, 176, 152, 400, 379, 365, 397, 288, 361, 323, 454]


def _noise(random, cells):
    return cv2.resize(random.standard_normal((cells, cells), np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def _skin(face, mesh):
    x, y = mesh[_CHEEKS, :2].astype(int).clip(0, SIDE - 1).T
    return float(np.median(face[y, x]))


def hand(random, face, mesh, at):
    """Return the (shade, alpha) of a hand in the face's own tone: a relief of rounded limbs, lit from one side."""
    angle = random.choice([0, math.pi, -math.pi / 2, random.uniform(-math.pi, 0)]) + random.normal(0, 0.35)
    along, across = np.array([math.cos(angle), math.sin(angle)]), np.array([-math.sin(angle), math.cos(angle)])
    width, fist = random.uniform(6.5, 9.5), random.random() < 0.25
    knuckles = at - along * random.uniform(-5, 35) * (0.3 if fist else 1)
    relief, fan, bend = np.zeros((SIDE, SIDE), np.float32), random.uniform(-0.02, 0.09), random.normal(0, 0.12)

    def limb(points, radius, height):
        for share in (1, 0.88, 0.7, 0.45):
            layer = np.zeros_like(relief)
            level = height * (0.3 + math.sqrt(1 - share**2))
            cv2.polylines(layer, [np.int32(points)], False, level, max(1, round(2 * radius * share)))
            np.maximum(relief, layer, out=relief)

    limb([knuckles - along * 3 * width, knuckles - along * 7 * width], 4.1 * width, 1.1 * width)
    limb(
        [knuckles - along * 7 * width, knuckles - along * 25 * width + across * random.normal(0, 40)], 3 * width, width
    )
    side, joints = random.choice([-1, 1]), []
    for place, length in zip((-1.5, -0.5, 0.5, 1.5), (7.6, 8.6, 8, 6.3), strict=True):
        root = knuckles + across * side * place * 2 * width
        step = (
            (along + across * side * place * fan) * width * length * (0.2 if fist else 0.5) * random.uniform(0.9, 1.1)
        )
        limb([root - along * width, root + step, root + 2 * step + across * bend * 4 * width], width, width)
        joints.append(root + step)
    thumb = knuckles - along * 5 * width - across * side * 3.5 * width
    limb([thumb, thumb + (along - across * side * random.uniform(0.2, 1)) * 5 * width], 1.1 * width, width)
    alpha = (relief > 0).astype(np.float32)
    for joint in joints:
        cv2.line(relief, np.int32(joint - across * width / 2), np.int32(joint + across * width / 2), 1.15 * width)
    relief = cv2.GaussianBlur(relief, (0, 0), random.uniform(1, 2))
    light = random.normal((0, 0.012), 0.012)
    slope = light[0] * cv2.Sobel(relief, -1, 1, 0) + light[1] * cv2.Sobel(relief, -1, 0, 1)
    depth = random.uniform(0.2, 0.7)
    shade = 1 - depth + depth * relief / (1.15 * width) + slope + 0.07 * _noise(random, 5) + 0.02 * _noise(random, 40)
    return _skin(face, mesh) * random.uniform(0.8, 1.15) * shade, alpha


def mask(random, mesh, pattern):
    """Return a mask of any tone, worn over the nose, under it, or on the chin."""
    top = mesh[random.choice([197, 195, 5, 164, 18], p=[0.3, 0.3, 0.15, 0.15, 0.1]), :2]
    edge = mesh[_MASK_EDGE, :2]
    edge = edge[edge[:, 1] > top[1] - 12]
    alpha = np.zeros((SIDE, SIDE), np.float32)
    cv2.fillPoly(alpha, [np.int32(np.vstack([top + (edge - top) * random.uniform(0.95, 1.1), top]))], 1)
    pleats = np.sin((_Y + 0.004 * (_X - top[0]) ** 2) * random.uniform(0.2, 0.6)) * random.uniform(0, 0.1)
    cloth = random.uniform(10, 250) * (1 + pleats + 0.08 * _noise(random, 5))
    share = random.random() ** 3
    return (1 - share) * cloth + share * pattern, alpha


def thing(random, at, pattern):
    """Return a cup, a microphone or a book, as a blob of some other picture."""
    alpha, size, angle = np.zeros((SIDE, SIDE), np.float32), random.uniform(25, 110, 2), random.uniform(0, 180)
    if random.random() < 0.5:
        cv2.ellipse(alpha, (at.tolist(), size.tolist(), angle), 1, -1)
    else:
        cv2.fillPoly(alpha, [np.int32(cv2.boxPoints((at.tolist(), size.tolist(), angle)))], 1)
    share = random.random()
    return share * pattern + (1 - share) * random.uniform(0, 255), alpha


def transplant(random, face, mesh, donor, donor_mesh):
    """Return the lower half of a face whose mouth is really covered, in this face's place and tone."""
    matrix = np.float32([[1, 0, 0], [0, 1, 0]])
    matrix[:, 2] = mesh[4, :2] - donor_mesh[4, :2]
    gain = (_skin(face, mesh) + 10) / (_skin(donor, donor_mesh) + 10)
    moved = cv2.warpAffine(donor, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    return moved * np.float32(gain), np.clip((_Y - mesh[195, 1] + random.uniform(0, 10)) / 14, 0, 1)


def cut_off(random, face):
    """Return what lies beyond a picture that ends within the crop: its last row or column repeated, or black."""
    turns = random.choice(4, p=[0.5, 0.15, 0.2, 0.15])
    turned, end = np.rot90(face, turns), random.integers(105, 175)
    shade = np.broadcast_to(turned[end] * (random.random() < 0.75), face.shape)
    return np.rot90(shade, -turns), np.rot90((end < _Y).astype(np.float32), -turns)


def lay(random, face, shade, alpha, shadow):
    """Return the face under an occluder, which may cast a shadow."""
    alpha = cv2.GaussianBlur(np.ascontiguousarray(alpha, np.float32), (5, 5), random.uniform(0.6, 1.5))
    dark = 1 - shadow * random.uniform(0, 0.6) * np.roll(cv2.blur(alpha, (11, 11)), random.integers(-2, 5), axis=0)
    return np.clip(face * dark * (1 - alpha) + shade * alpha, 0, 255).astype(np.uint8)
