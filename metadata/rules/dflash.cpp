#include "metadata/rules/dflash.h"

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

constexpr int kMaxBlock = 1 << 20;

/// Tokens are never cut down to int32.
Output bind_tokens(Binder& fields, FieldName name, Axes axes, bool wide) {
  const Output output = fields.output(name, {axes, DType::i64});
  require(output.wide || !wide, "{} has type int32, which cannot hold these int64 tokens", name.text);
  return output;
}

}  // namespace

DraftBlock DraftBlock::bind(Binder& fields) {
  DraftBlock d{Requests::bind(fields, 0)};
  d.bonus_tokens = fields.list("bonus_tokens", d.requests.size);
  d.prefix_lens = fields.list("prefix_lens", d.requests.size);
  d.block = fields.integer("block_size", 1, kMaxBlock);
  d.mask_token = fields.wide_integer("mask_token_id");
  d.ids = bind_tokens(fields, "block_ids", Axes::matrix,
                      d.bonus_tokens.wide || !std::in_range<int>(d.mask_token));
  d.positions = fields.output("positions", {Axes::matrix, DType::i64});
  d.slots = fields.output("cache_loc", {Axes::matrix, DType::i64});
  return d;
}

AcceptBonus AcceptBonus::bind(Binder& fields) {
  AcceptBonus a;
  a.prefix_lens = fields.list("prefix_lens");
  a.size = batch_size(a.prefix_lens, 0);
  a.candidates = fields.matrix("candidates", a.size);
  a.targets = fields.matrix("target_top1", a.size);
  require(a.targets.columns == a.candidates.columns, "target_top1 has {} columns, but candidates has {}",
          a.targets.columns, a.candidates.columns);
  require(a.size == 0 || a.candidates.columns > 0,
          "candidates has 0 columns; a block has at least one token");
  a.block = static_cast<int>(a.candidates.columns);
  a.accept_lens = fields.output("accept_lens");
  a.commit_lens = fields.output("commit_lens");
  a.bonus_ids = bind_tokens(fields, "bonus_ids", Axes::list, a.targets.wide);
  a.tokens = bind_tokens(fields, "out_tokens", Axes::matrix, a.targets.wide || a.candidates.wide);
  a.new_lens = fields.output("new_seq_lens", {.dtype = DType::i64});
  return a;
}

}  // namespace lockstep::rules
