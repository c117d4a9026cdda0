// PyTorch's C++ guards, to be set beside `cargo bench --bench ambient`. Run it with torch_guards.sh.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <thread>
#include <vector>

namespace {

constexpr int kCallsPerSample = 300'000;

// One sample: nanoseconds a call, as the mean over threads that start together.
template <typename Call>
double sample(int threads, const Call& call) {
  std::barrier start(threads);
  std::vector<double> nanoseconds(threads);
  std::vector<std::thread> workers;
  for (double& mine : nanoseconds) {
    workers.emplace_back([&start, &call, result = &mine] {
      C10_CUDA_CHECK(cudaSetDevice(0));
      call();
      start.arrive_and_wait();
      const auto began = std::chrono::steady_clock::now();
      for (int left = kCallsPerSample; left > 0; --left) call();
      const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - began;
      *result = took.count() / kCallsPerSample;
    });
  }
  for (std::thread& worker : workers) worker.join();
  return std::reduce(nanoseconds.begin(), nanoseconds.end()) / threads;
}

template <typename Call>
void report(const char* name, int threads, const Call& call) {
  std::array<double, 11> samples;
  std::ranges::generate(samples, [&] { return sample(threads, call); });
  const auto median = samples.begin() + samples.size() / 2;
  std::ranges::nth_element(samples, median);
  std::printf("%s, %d thread(s): %.1f ns\n", name, threads, *median);
}

}  // namespace

int main() {
  const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(false, 0);
  for (int threads : {1, 16}) {
    report("CUDAStreamGuard", threads, [&] { c10::cuda::CUDAStreamGuard guard(stream); });
  }
  report("CUDAGuard", 1, [] { c10::cuda::CUDAGuard guard(0); });
  report("getCurrentCUDAStream", 1, [] {
    [[maybe_unused]] volatile c10::StreamId id = c10::cuda::getCurrentCUDAStream().id();
  });
}
