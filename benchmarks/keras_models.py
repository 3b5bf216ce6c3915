"""Writes the Keras twins of three benchmark models as int8 TFLite files. compare_tflite.py runs it beside TensorFlow.

usage: keras_models.py FOLDER
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers


def ds_cnn():
    def activated(layer):
        return [layer, layers.BatchNormalization(), layers.ReLU()]

    stack = [keras.Input((49, 10, 1)), *activated(layers.Conv2D(64, (10, 4), 2, "same"))]
    for _ in range(4):
        stack += [*activated(layers.DepthwiseConv2D(3, 1, "same")), *activated(layers.Conv2D(64, 1))]
    return keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(12)])


_LOGITS = {"input_shape": (224, 224, 3), "weights": None, "classifier_activation": None}
MODELS = {
    "ds_cnn": ds_cnn,
    "mobilenet_v2": partial(keras.applications.MobileNetV2, **_LOGITS),
    "mobilenet_v3_small": partial(keras.applications.MobileNetV3Small, include_preprocessing=False, **_LOGITS),
}


def to_int8(model):
    """As in models.py, the untrained batch norms get their statistics from a random batch."""
    images = np.random.default_rng(0).standard_normal((8, *model.input_shape[1:]), np.float32)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    single = keras.Input(model.input_shape[1:], batch_size=1)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(single, model(single)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


if __name__ == "__main__":
    for name, build in MODELS.items():
        keras.utils.set_random_seed(0)
        Path(sys.argv[1], f"{name}.tflite").write_bytes(to_int8(build()))
