// ggml's calls of openblas_set_num_threads come here. OpenBLAS on OpenMP cuts a product into that many parts, which
// wait for each other, and hangs if OpenMP's team is smaller: with more threads than cores, or OMP_NUM_THREADS set.
#include <omp.h>

void __real_openblas_set_num_threads(int threads);

void __wrap_openblas_set_num_threads(int threads) {
  if (threads > omp_get_thread_limit()) threads = omp_get_thread_limit();
  // They spin as they wait.
  if (threads > omp_get_num_procs()) threads = omp_get_num_procs();
  omp_set_dynamic(0);
  omp_set_num_threads(threads);
  __real_openblas_set_num_threads(threads);
}
