// Arithmetic that several scorers share.
#pragma once
#include <cstddef>
#include <span>
#include <vector>

#include "methods/method.h"

namespace kvsift {

float Cosine(std::span<const float> a, std::span<const float> b);
void ScaleToUnitLength(std::span<float> values);

/// What a pooling of odd `width` around the slot covers. It is shorter at the ends.
std::span<const float> Neighbourhood(std::span<const float> values, size_t slot, size_t width);

/// For each row x: x' (gram + ridge I)^-1 x. The ridge grows if rounding has left the sum indefinite.
std::vector<float> Leverages(const Matrix& rows, const Matrix& gram, double ridge);

/// Normal draws of variance 1 / columns, the same on every machine.
Matrix GaussianSketch(size_t rows, size_t columns, size_t seed, size_t layer, size_t head);

/// An entry's draw from [0, 1). It is a hash, so it is the same on any thread and in any chunk.
float UniformDraw(const HeadView& head, size_t slot, size_t seed);

/// Brings a layer's floats to mean 0 and deviation 1, all heads together. NaN stays NaN.
void Standardize(HeadFloats& heads);

/// Copies gathered scores. An entry without one has not been judged yet, so it outranks those that have.
void KeepUnknown(std::span<const float> gathered, std::span<float> scores);

/// Gives a head's first `sinks` and newest `recent` tokens the layer's highest score plus 1, as kvpress does.
void PinByScore(std::span<Ranking> heads, size_t sinks, size_t recent);

/// For each of a head's query heads and each of the slots, a norm of what the value adds to the layer's output.
Matrix OutputNorms(const HeadView& head, SlotRange slots, const Matrix& output_weights,
                   float (*norm)(std::span<const float>));

}  // namespace kvsift
