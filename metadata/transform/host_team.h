// The teams of one CPU thread. A violation throws at once.
#pragma once

#include <span>

#include "metadata/transform/fields.h"
#include "metadata/transform/team.h"

namespace lockstep::rules {

/// Throws if an entry that a query reads is no valid slot.
void check_copy(const Source& source, const Translation& translation);
void write_copy(const Source& source, const Translation& translation, const Output& output, int64_t first);

/// Plain loops. A rule runs twice: first to check everything, and then to write.
class HostTeam {
 public:
  enum class Pass : uint8_t { check, write };
  static constexpr bool kOnHost = true;

  int step = 0;

  explicit HostTeam(Pass pass) : writing_(pass == Pass::write) {}
  /// For `measure` alone: `need` grows the layouts instead of checking buffers.
  explicit HostTeam(std::span<OutputLayout> layouts) : layouts_(layouts) {}

  class Tile {
   public:
    explicit Tile(const HostTeam& team) : team_(team) {}

    void copy(const Source& source, const Translation& translation, const Target& to) const {
      if (!team_.writing_) return check_copy(source, translation);
      write_copy(source, translation, to.output, to.output.index(team_.step, to.row, to.column));
    }
    template <class Visit>
    void each(int n, Visit visit) const {
      for (int j = 0; j < n; ++j) visit(j);
    }
    template <class Wanted, class Visit>
    int select(int n, Wanted wanted, Visit visit) const {
      int rank = 0;
      for (int j = 0; j < n; ++j) {
        if (wanted(j)) visit(j, rank++);
      }
      return rank;
    }

   private:
    const HostTeam& team_;
  };

  [[noreturn]] static void report(const Violation& violation) { raise(violation); }
  [[nodiscard]] bool checking() const { return !writing_; }
  void need(const Output& output, int64_t rows, int64_t columns) const;

  void put(const Output& output, int64_t row, int64_t column, int64_t value) const {
    if (writing_) output.store(output.index(step, row, column), value);
  }

  template <class Sizes, class Visit>
  [[nodiscard]] Sizes survey(int n, Visit visit) const {
    Sizes sizes;
    for (int i = 0; i < n; ++i) visit(i, sizes);
    return sizes;
  }
  template <class Visit>
  void each(int64_t n, Visit visit) const {
    for (int64_t i = 0; i < n; ++i) visit(i);
  }
  template <class Value, class Visit>
  void scan(int n, Value value, Visit visit) const {
    int64_t sum = 0;
    for (int i = 0; i < n; sum += value(i++)) visit(i, sum);
    visit(n, sum);
  }
  template <class Visit>
  void table(int rows, int /*width*/, Visit visit) const {
    for (int row = 0; row < rows; ++row) visit(row, Tile(*this));
  }
  template <class GroupOf, class Visit>
  void groups(int n, GroupOf group_of, Visit visit) const {
    for (Row row; row.item < n; ++row.item) {
      const Group group = group_of(row.item);
      for (row.member = 0; row.member < group.rows; ++row.member, ++row.index) visit(row, Tile(*this));
      row.start += group.advance;
    }
  }

 private:
  bool writing_ = false;
  std::span<OutputLayout> layouts_;
};

}  // namespace lockstep::rules
