#include "reference/attention.h"

namespace lockstep::reference {

void attend_vector(const AttentionProblem& p) { attend_scalar(p); }

}  // namespace lockstep::reference
