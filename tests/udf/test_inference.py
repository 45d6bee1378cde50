"""Our own kernels must give what LiteRT gives for the same files."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import Model

from emotionet_udf.faces import mesh
from emotionet_udf.faces.model_files import FULL_RANGE, MESH, SHORT_RANGE
from emotionet_udf.imaging.picture import Picture, Region
from emotionet_udf.inference import convnet
from emotionet_udf.inference.convnet import ConvNet
from emotionet_udf.inference.layers import ModelFile
from emotionet_udf.inference.llvm import Cpu
from support.pictures import portrait

HERE = Cpu.here()
OLDER = [Cpu("haswell", ("+sse2", "+avx", "+avx2", "+fma")), Cpu("x86-64", ("+sse2",))]
CPUS = [HERE, *(cpu for cpu in OLDER if set(cpu.features) <= set(HERE.features))]
# The file, its darkest input, the tensors to compare, and the step of the sizes that it takes.
NETWORKS = {
    "full range": (FULL_RANGE, -1, (559, 573), 32),
    "short range": (SHORT_RANGE, -1, (160, 166, 163, 169), 16),
    "mesh": (MESH, 0, (113, 141, 205, 207), 64),
}


def litert(path, rgb, low, tensors):
    """Return inner tensors as (channels, height, width), from the file with no more changed than its sizes."""
    content = bytearray(path.read_bytes())
    model = Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    if path == FULL_RANGE:
        for enlarged in 404, 463, 522:
            size = model.Buffers(graph.Tensors(enlarged - 1).Buffer()).DataAsNumpy().view("<i4")
            size[:] = size * rgb.shape[:2] // 192
    interpreter = Interpreter(
        model_content=bytes(content),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.resize_tensor_input(0, (1, *rgb.shape))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, (rgb[None] * ((1 - low) / 255) + low).astype(np.float32))
    interpreter.invoke()
    return [interpreter.get_tensor(tensor)[0].transpose(2, 0, 1) for tensor in tensors]


@pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu.name)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_litert_s_outputs_at_any_size_whatever_ran_before(name, cpu):
    path, low, tensors, grain = NETWORKS[name]
    network, chance = ConvNet(ModelFile(path).layers(tensors), low, cpu), random.Random(0)
    sizes = [(grain, grain), (256, 256), *(chance.choices(range(grain, 257, grain), k=2) for _ in range(4))]
    for size in [(192, 192)] if path == MESH else sizes:
        rgb = np.asarray(portrait().resize(size))
        convnet._MEMORY[:] = 1000
        for ours, theirs in zip(network(rgb), litert(path, rgb, low, tensors), strict=True):
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def test_the_mesh_s_landmarks_and_logit_are_litert_s():
    fit = mesh.fit(Picture.of(np.asarray(portrait())), Region(134, 124, 150))
    landmarks, logit = litert(MESH, fit.rgb, 0, (213, 210))
    assert np.allclose(fit.landmarks.ravel(), landmarks.ravel(), atol=1e-3)
    assert fit.logit == pytest.approx(logit.item(), abs=1e-3)
    assert fit.logit > 10


@pytest.mark.parametrize("shape", [(288, 32, 3), (0, 32, 3), (32, 48, 3), (32, 32, 4)])
def test_a_size_that_a_network_cannot_take_is_refused_before_it_runs(shape):
    with pytest.raises(ValueError, match="side"):
        ConvNet(ModelFile(FULL_RANGE).layers([559]), -1)(np.zeros(shape, np.uint8))


def test_threads_do_not_spoil_each_other_s_work():
    picture, regions = Picture.of(np.asarray(portrait())), [Region(110 + x, 124, 150) for x in range(60)]
    with ThreadPoolExecutor(4) as pool:
        logits = [fit.logit for fit in pool.map(lambda region: mesh.fit(picture, region), regions)]
    assert logits == [mesh.fit(picture, region).logit for region in regions]
