// Instructions that only the system can say a process may use.
#pragma once

namespace kvsift {

// Only on Arm.
bool HasArmDotProduct();
/// Arm's i8mm.
bool HasArmMatrixProduct();
/// Asks for AMX's registers, where the CPU has its bf16 product.
bool AcquireTiles();

}  // namespace kvsift
