#include "methods/rotary.h"

#include <cmath>

namespace kvsift {

void TurnPairs(const Rope& rope, const Turns& turns, size_t size, std::span<float> row) {
  for (size_t first = 0; first < row.size(); first += size) {
    for (size_t pair = 0; pair < turns.size(); ++pair) {
      float& x = row[first + rope.first_channel(pair)];
      float& y = row[first + rope.first_channel(pair) + rope.channel_gap()];
      const float turned_x = x * turns[pair].real() - y * turns[pair].imag();
      y = x * turns[pair].imag() + y * turns[pair].real();
      x = turned_x;
    }
  }
}

Matrix Unrotated(Matrix rows, const HeadView& head, SlotRange slots, const Rope& rope) {
  const size_t pairs = rope.frequencies.size();
  std::vector<std::complex<double>> steps(pairs);
  std::vector<std::complex<double>> exact(pairs);
  for (size_t pair = 0; pair < pairs; ++pair) steps[pair] = std::polar(1.0, -rope.frequencies[pair]);
  for (size_t slot = slots.begin; slot < slots.end; ++slot) {
    // Most entries follow one another, and a product is much cheaper than a sine.
    const bool follows = slot > slots.begin && head.position(slot) == head.position(slot - 1) + 1;
    for (size_t pair = 0; pair < pairs; ++pair) {
      exact[pair] =
          follows ? exact[pair] * steps[pair] : std::polar(1.0, -rope.frequencies[pair] * head.position(slot));
    }
    TurnPairs(rope, Turns(exact.begin(), exact.end()), head.shape().key_size, rows[slot - slots.begin]);
  }
  return rows;
}

Matrix PairLengths(const Matrix& rows, const Rope& rope, size_t size) {
  const size_t vectors = rows.columns() / size;
  Matrix lengths(rows.rows(), vectors * (size / 2));
  for (size_t row = 0; row < rows.rows(); ++row) {
    for (size_t vector = 0; vector < vectors; ++vector) {
      for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
        const float x = rows[row][vector * size + rope.first_channel(pair)];
        const float y = rows[row][vector * size + rope.first_channel(pair) + rope.channel_gap()];
        lengths[row][vector * (size / 2) + pair] = std::sqrt(x * x + y * y);
      }
    }
  }
  return lengths;
}

double NextPosition(const HeadView& head) {
  const size_t last = head.size() - 1;
  return head.position(last) + static_cast<double>(head.tokens_seen() - head.source(last));
}

Turns MeanFutureTurns(const HeadView& head, const Rope& rope, size_t count) {
  const double next = NextPosition(head);
  const auto length = static_cast<double>(count);
  Turns turns;
  for (const double frequency : rope.frequencies) {
    // The sum of a geometric series.
    const double shrink = frequency == 0 ? 1 : std::sin(length * frequency / 2) / (length * std::sin(frequency / 2));
    turns.emplace_back(shrink * std::polar(1.0, frequency * (next + (length - 1) / 2)));
  }
  return turns;
}

}  // namespace kvsift
