"""Teaches the second look to tell drawings from photos. Its layers stay as ImageNet left them."""

import resnet
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from emotionet_udf.features.network import SECOND
from emotionet_udf.features.second_look import PIXEL_STEP, SecondLook, centred

_CALIBRATION_FACES = 48


def second_look(greys, drawn):
    """Return a network's arrays for it, given crops and whether each is of a drawing."""
    few = [centred(grey) for grey in greys[:: 1 + len(greys) // _CALIBRATION_FACES]]
    arrays = resnet.quantised(resnet.ResNet(1).eval(), resnet.tensor(few, PIXEL_STEP))
    arrays = {name: values for name, values in arrays.items() if not name.startswith("neck")}
    grains = list(map(SecondLook(arrays).grain, greys))
    scaler = StandardScaler().fit(grains)
    line = LogisticRegression(C=0.05, max_iter=1000).fit(scaler.transform(grains), drawn)
    weights = line.coef_[0] / scaler.scale_
    arrays |= {"head/weights": weights, "head/bias": line.intercept_[0] - weights @ scaler.mean_}
    return {SECOND + name: values for name, values in arrays.items()}
