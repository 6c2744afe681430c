// The chunked form's second kernel: steps 4 to 6, chunk after chunk.
//
// A warpgroup holds 64 columns of a state, transposed, as accumulators. Every product is then taken with its
// left operand in registers, where the previous product left it, so the warps never wait for one another.

#include "gpu/gated_delta/scan_pipeline.cuh"

namespace lockstep::gated_delta::kernels {
namespace {

constexpr int kFeederRegisters = 56;
constexpr int kScannerRegisters = 224;

/// A left operand of 64 terms.
struct Operand {
  ptx::Block blocks[kBlocks];

  /// Rounds value(i) for each accumulator i.
  template <DType kType, class Value>
  __device__ __forceinline__ void set(const Value& value) {
#pragma unroll
    for (int i = 0; i < 32; i += 2)
      blocks[i / 8].pairs[i % 8 / 2] = ptx::narrow_pair<kType>(value(i), value(i + 1));
#pragma unroll
    for (ptx::Block& block : blocks) ptx::pin(block.pairs);
  }
  template <DType kType>
  [[nodiscard]] __device__ __forceinline__ float at(int i) const {
    return ptx::element<kType>(blocks[i / 8], i % 8);
  }
};

/// Starts d = a b^T, plus d if `accumulate`.
template <DType kType>
__device__ __forceinline__ void times_transpose(Accumulators& d, const Operand& a, const Panel& b,
                                                bool accumulate) {
#pragma unroll
  for (int step = 0; step < kBlocks; ++step) {
    ptx::wgmma<kType, kChunk>(d, a.blocks[step].pairs, b.columns(step), accumulate || step > 0);
  }
}

template <DType kType, int kPanels>
class Scanner {
 public:
  __device__ __forceinline__ Scanner(const Problem& p, const ScanTask& task, int warp)
      : p_(p), task_(task), index_(warp / kBlocks), warp_(warp % kBlocks) {}

  __device__ __forceinline__ void run(Ring<kPanels> ring) {
    const int row = p_.state_row(task_.sequence);
    const float* initial = p_.initial_state.matrix<float>(row, task_.head);
    for_each_element(p_.initial_state, [&](float& s, int index, bool exists) {
      s = exists && initial != nullptr ? initial[index] : 0;
    });
    const int first_chunk = p_.chunk_states.data != nullptr ? p_.batch.chunks_before(task_.sequence) : 0;
#pragma unroll 1
    for (int c = 0; c < task_.chunks; ++c, ++ring) {
      if (__builtin_expect(p_.chunk_states.data != nullptr, false)) {
        uint16_t* h = p_.chunk_states.matrix<uint16_t>(first_chunk + c, task_.head);
        for_each_element(p_.chunk_states, [&](float s, int index, bool exists) {
          if (exists) h[index] = ptx::narrow_pair<kType>(s, 0);
        });
      }
      (*ring).filled.wait(ring.parity);
      ptx::fence_async_proxy();
      advance(*ring);
      (*ring).finished.arrive();
    }
    if (float* final = p_.final_state.matrix<float>(row, task_.head)) {
      for_each_element(p_.final_state, [&](float s, int index, bool exists) {
        if (exists) final[index] = s;
      });
    }
  }

 private:
  /// Calls visit(element, its index in a matrix of `array`, whether the state has it).
  template <class Visit>
  __device__ __forceinline__ void for_each_element(const StateArray& array, const Visit& visit) {
    int first_column = task_.first_column + index_ * kPanelWidth + warp_ * kBlock;
    int key_stride = array.key_stride;
    // Keeps the compiler from holding every index in a register throughout the scan.
    asm volatile("" : "+r"(first_column), "+r"(key_stride));
#pragma unroll
    for (int i = 0; i < kPanels * 32; ++i) {
      const int column = first_column + row_of(i);
      visit(state_[i / 32][i % 32], column_of(i) * key_stride + column * array.value_stride,
            i / 4 * 8 < p_.k.width && column < p_.v.width);
    }
  }

  /// Starts S^T k and then S^T q. They are the last two groups.
  __device__ __forceinline__ void start_reading(const Stage<kPanels>& stage, Accumulators& recalled,
                                                Accumulators& output) {
    // A state of 256 rows leaves registers for one rounded panel at a time.
    constexpr int kAtOnce = kPanels <= 2 ? kPanels : 1;
#pragma unroll
    for (int first = 0; first < kPanels; first += kAtOnce) {
      if (first > 0) ptx::wgmma_wait<0>();
      Operand rounded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        rounded[i].template set<kType>([&](int e) { return state_[first + i][e]; });
        ptx::wgmma_fence();
        times_transpose<kType>(recalled, rounded[i], stage.k[first + i], first + i > 0);
      }
      ptx::wgmma_commit();
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        times_transpose<kType>(output, rounded[i], stage.q[first + i], first + i > 0);
      ptx::wgmma_commit();
    }
  }

  /// Starts S += k write^T.
  __device__ __forceinline__ void start_writing(const Stage<kPanels>& stage, const Operand& write) {
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kPanels * kBlocks; ++i) {
      const int step = i % kBlocks;
      ptx::wgmma<kType, kPanelWidth, true>(state_[i / kBlocks], write.blocks[step].pairs,
                                           stage.k[i / kBlocks].rows(step), true);
    }
  }

  __device__ __forceinline__ void advance(const Stage<kPanels>& stage) {
    const ChunkFactors& factors = stage.factors;
    const Panel& values = stage.values[index_];
    // Shared memory answers slowly while the tensor cores read it, so its loads start a product early.
    constexpr bool kRoomy = kPanels <= 2;
    Operand v;
    ByColumn<32> recall;
    const auto load_values = [&] {
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) v.blocks[b] = ptx::load_block<true>(values.block<true>(b, warp_));
      recall = ByColumn<32>(factors.recall);
    };
    const float decay = factors.decay;
    if constexpr (kRoomy) load_values();
    ptx::wgmma_wait<0>();  // Nothing is pending, but ptxas cannot see that across the loop, and would add
                           // waits.
    Accumulators recalled;
    Accumulators output;
    start_reading(stage, recalled, output);
#pragma unroll
    for (Accumulators& panel : state_) {
#pragma unroll
      for (float& s : panel) s *= decay;
      ptx::pin(panel);
    }
    ptx::wgmma_wait<kRoomy ? 1 : 0>();
    ptx::pin(recalled);
    if constexpr (!kRoomy) load_values();

    Operand residuals;
    residuals.set<kType>([&](int i) { return fmaf(recalled[i], recall[i], v.at<kType>(i)); });
    const ByColumn<32> read(factors.read);
    ByColumn<32> strength;
    if constexpr (kRoomy) strength = ByColumn<32>(factors.write);
    Accumulators errors;
    ptx::wgmma_fence();
    times_transpose<kType>(errors, residuals, stage.inverse, false);
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    ptx::pin(output);
#pragma unroll
    for (int i = 0; i < 32; ++i) output[i] *= read[i];
    ptx::pin(output);
    ptx::wgmma_wait<0>();
    ptx::pin(errors);

    Operand rounded_errors;
    rounded_errors.set<kType>([&](int i) { return errors[i]; });
    ptx::wgmma_fence();
    times_transpose<kType>(output, rounded_errors, stage.scores, true);
    ptx::wgmma_commit();
    if constexpr (!kRoomy) {
      store_output<0>(values, output);
      strength = ByColumn<32>(factors.write);
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) errors[i] *= strength[i];
    Operand write;
    write.set<kType>([&](int i) { return errors[i]; });
    start_writing(stage, write);
    Operand remainder;
    remainder.set<kType>([&](int i) { return errors[i] - write.at<kType>(i); });
    start_writing(stage, remainder);
    ptx::wgmma_commit();
    if constexpr (kRoomy) store_output<1>(values, output);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (Accumulators& panel : state_) ptx::pin(panel);
  }

  /// `kLater` groups were started after the one that finishes `output`.
  template <int kLater>
  __device__ __forceinline__ void store_output(const Panel& values, Accumulators& output) const {
    ptx::wgmma_wait<kLater>();
    ptx::pin(output);
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      ptx::store_block<true>(values.block<true>(b, warp_), ptx::narrow_block<kType>(output + 8 * b));
    }
  }

  const Problem& p_;
  const ScanTask& task_;
  int index_, warp_;
  Accumulators state_[kPanels];
};

template <DType kType, int kPanels>
__global__ void __launch_bounds__((1 + kMaxScanners<kPanels>)*kWarpgroup, 1)
    scan_kernel(const __grid_constant__ Problem p, const ChunkTable* tables, const Verdict verdict) {
  const int scanners = static_cast<int>(blockDim.x) / kWarpgroup - 1;
  const int sequence = static_cast<int>(blockIdx.z);
  const Span span = p.batch.sequence(sequence);
  const ScanTask task{
      sequence, static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.x) * scanners * kPanelWidth, scanners,
      span,     ceil_div(span.length, kChunk)};
  const Ring<kPanels> ring{aligned_shared<Stage<kPanels>>()};
  set_up(ring.stages, scanners);
  if (verdict.forbids_writing()) return;
  if (const int warp = warp_number(); warp < kBlocks) {
    if constexpr (kMaxScanners<kPanels> > 1) ptx::lower_registers<kFeederRegisters>();
    feed(p, task, tables, ring);
  } else {
    if constexpr (kMaxScanners<kPanels> > 1) ptx::raise_registers<kScannerRegisters>();
    Scanner<kType, kPanels>(p, task, warp - kBlocks).run(ring);
  }
}

template <int kPanels>
void enqueue_scan(const Problem& p, const ChunkTable* tables, const Verdict& verdict, gpu::Stream stream) {
  // Two scanners share their loads and fill the tensor cores, but one alone goes through a chunk sooner.
  const int slices = ceil_div(p.v.width, kPanelWidth);
  const bool shares =
      slices > 1 && int64_t{p.batch.sequences} * p.heads * slices > gpu::device_info().multiprocessors;
  const int scanners = shares ? kMaxScanners<kPanels> : 1;

  const gpu::LaunchShape shape{dim3(ceil_div(slices, scanners), p.heads, p.batch.sequences),
                               (1 + scanners) * kWarpgroup,
                               kStages<kPanels> * sizeof(Stage<kPanels>) + kPanelAlignment};
  const auto kernel =
      p.v.dtype == DType::bf16 ? scan_kernel<DType::bf16, kPanels> : scan_kernel<DType::f16, kPanels>;
  gpu::launch_overlapped(kernel, shape, stream, p, tables, verdict);
}

}  // namespace

int64_t chunked_workspace_bytes(const Problem& p) {
  return kHeaderBytes + int64_t{p.batch.slots()} * p.heads * static_cast<int64_t>(sizeof(ChunkTable));
}

Fault chunked(const Problem& p, const Queue& queue) {
  auto* tables = reinterpret_cast<ChunkTable*>(static_cast<char*>(queue.workspace) + kHeaderBytes);
  const Verdict verdict = enqueue_check(p, queue);
  if (p.batch.slots() > 0) enqueue_prepare(p, tables, queue.stream);
  if (p.batch.sequences > 0) {
    const int rows = padded_key_size(p.k.width);
    (rows == 64 ? enqueue_scan<1> : (rows == 128 ? enqueue_scan<2> : enqueue_scan<4>))(p, tables, verdict,
                                                                                       queue.stream);
  }
  return await(verdict, queue);
}

}  // namespace lockstep::gated_delta::kernels
