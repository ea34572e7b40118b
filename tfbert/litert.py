"""The encoder's layers in LiteRT, whose CPU kernels lay the weights out once instead of in every product.

Converting a whole encoder takes half a minute and 6 GB. So one layer is converted, with its weights as inputs, and the
result is copied for each layer with those inputs made constants.
"""

import copy
import threading
from collections.abc import Buffer
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from tfbert import hardware, kernels, layers
from tfbert.process import quiet

_ALIGNMENT = 64  # bytes


class Encoder:
    """A copy of a `layers.Encoder`, on NumPy arrays. In 8 bits each token has its own scale, whatever its batch."""

    def __init__(self, encoder: layers.Encoder, int8: bool) -> None:
        interpreter = Interpreter(model_content=_program(encoder, int8), num_threads=hardware.threads())
        with quiet():
            interpreter.allocate_tensors()
        self._blocks = [interpreter.get_signature_runner(str(number)) for number in range(len(encoder.blocks))]
        self._lock = threading.Lock()

    def run(self, x: np.ndarray, sequence_ids: np.ndarray, chosen: np.ndarray, picked: np.ndarray) -> np.ndarray:
        """The output of the `chosen` layers, side by side, at the `picked` positions."""
        states, everywhere = [x.reshape(-1, x.shape[-1])], np.arange(sequence_ids.size, dtype=np.int32)
        with self._lock:
            for block in self._blocks:
                read = picked if block is self._blocks[-1] else everywhere
                states.append(block(x=states[-1].reshape(x.shape), sequence_ids=sequence_ids, picked=read)["y"])
        return np.hstack([states[i] if states[i] is states[-1] else states[i][picked] for i in chosen])


def _converted(block: layers.EncoderLayer) -> Any:
    """The inputs weight_0, weight_1 and so on are the weights, transposed as LiteRT's products want them."""

    def layer(x: tf.Tensor, sequence_ids: tf.Tensor, picked: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
        own, mask = list(map(tf.transpose, weights)), layers.packing_mask(sequence_ids)
        return block.stateless_call(own, block.non_trainable_variables, x, mask, picked=picked)[0]

    inputs = [tf.TensorSpec([None, None, block.attention.out.kernel.shape[1]], name="x")]
    inputs += [tf.TensorSpec([None, None], tf.int32, "sequence_ids"), tf.TensorSpec([None], tf.int32, "picked")]
    inputs += [tf.TensorSpec(weight.shape[::-1], name=f"weight_{i}") for i, weight in enumerate(block.weights)]
    function = tf.function(layer, inputs, autograph=False).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.experimental_lower_to_saved_model = False  # which would rename the inputs
    with quiet():
        return flatbuffer_utils.read_model_from_bytearray(converter.convert())


def _program(encoder: layers.Encoder, int8: bool) -> bytes:
    """A LiteRT model with a signature for each layer."""
    program = _converted(encoder.blocks[0])
    (graph,) = program.subgraphs
    places = {graph.tensors[place].name.decode(): place for place in graph.inputs}
    inputs = [schema.TensorMapT(name, place) for name, place in places.items() if not name.startswith("weight_")]
    graph.inputs, outputs = [entry.tensorIndex for entry in inputs], [schema.TensorMapT("y", *graph.outputs)]
    for operator in graph.operators:
        if isinstance(operator.builtinOptions, schema.FullyConnectedOptionsT):
            operator.builtinOptions.asymmetricQuantizeInputs = int8

    program.subgraphs, program.signatureDefs = [], []
    values: list[memoryview] = []
    for number, block in enumerate(encoder.blocks):
        own = copy.copy(graph)
        own.tensors = list(map(copy.copy, graph.tensors))
        for i, weight in enumerate(block.weights):
            tensor, value = own.tensors[places[f"weight_{i}"]], tf.transpose(weight)
            tensor.buffer = len(program.buffers) + len(values)
            if int8 and weight.ndim > 1:
                value, scales = kernels.quantize(value, 1)
                tensor.type, zeros = schema.TensorType.INT8, np.zeros(len(scales), np.int64)
                tensor.quantization = schema.QuantizationParametersT(scale=np.ravel(scales), zeroPoint=zeros)
            values.append(memoryview(value))
        program.subgraphs.append(own)
        program.signatureDefs.append(schema.SignatureDefT(inputs, outputs, str(number), number))
    return _serialised(program, values)


def _serialised(program: Any, values: list[memoryview]) -> bytes:
    """With `values` as further buffers. They lie behind the flatbuffer, which itself can hold only 2 GB."""
    program.buffers += [schema.BufferT(offset=1, size=value.nbytes) for value in values]
    head = flatbuffer_utils.convert_object_to_bytearray(program)
    packed, end = schema.Model.GetRootAs(head), len(head)
    parts: list[Buffer] = [head]
    for number, value in enumerate(values, len(program.buffers) - len(values)):
        gap = bytes(-end % _ALIGNMENT)
        flatbuffer_utils.update_packed_buffer(packed.Buffers(number), offset=end + len(gap))
        parts += [gap, value]
        end += len(gap) + value.nbytes
    return b"".join([*parts, bytes(_ALIGNMENT)])  # the kernels may read a little past the end
