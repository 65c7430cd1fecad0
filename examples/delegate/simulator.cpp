// The NPU: a machine with float32 vector registers and three instructions.
// The inputs fill the first registers, and each instruction appends one.

#include <algorithm>
#include <cstdint>
#include <vector>

enum Opcode : int32_t { ADD, MUL, RELU, STORE };

struct Instruction {
  Opcode opcode;
  int32_t a, b;  // registers; for STORE, b is an output
};

struct Buffer {
  float* data;
  int64_t size;
};

static float compute(Opcode opcode, float a, float b) {
  if (opcode == ADD) return a + b;
  if (opcode == MUL) return a * b;
  return std::max(a, 0.0f);
}

extern "C" void npu_run(const Instruction* code, int length, const Buffer* buffers, int inputs) {
  std::vector<std::vector<float>> registers;
  for (int i = 0; i < inputs; i++) {
    registers.emplace_back(buffers[i].data, buffers[i].data + buffers[i].size);
  }
  for (const Instruction* step = code; step < code + length; step++) {
    std::vector<float> value = registers[step->a];
    if (step->opcode == STORE) {
      std::copy(value.begin(), value.end(), buffers[inputs + step->b].data);
      continue;
    }
    for (size_t i = 0; i < value.size(); i++) {
      value[i] = compute(step->opcode, value[i], registers[step->b][i]);
    }
    registers.push_back(value);
  }
}
