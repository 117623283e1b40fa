#pragma once

// What each option is for. From its role follow what a run takes from a checkpoint, what the ranks
// must agree on and what an export must express.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// What a run does with the checkpoint that it starts from.
enum class Use : uint8_t { resume, finetune, evaluate };

// What becomes of the checkpoint's value of an option.
enum class Carry : uint8_t {
  dropped,  // the run has its own
  taken,    // unless the option is given
  binding,  // taken, and another value is an error
};

struct Role {
  enum Kind : uint8_t {
    architecture,  // decides what the weights compute
    recipe,        // decides how they are trained
    data,          // names the samples, and what their ids stand for
    layout,        // changes speed and memory only
    output,        // says what this job is to do, and where it writes
  };

  // Options that say one thing between them.
  enum Group : uint8_t { alone, sources, schedule };

  constexpr explicit Role(Kind role)
      : kind(role),
        on_finetune(role == architecture ? Carry::binding : Carry::dropped),
        on_resume(role == recipe || role == data ? Carry::taken : on_finetune),
        on_evaluation(role == data ? Carry::taken : on_finetune) {}

  // The weights work with another value too, so a new run may give one.
  constexpr Role adaptable() const {
    return with(&Role::on_finetune, Carry::taken).with(&Role::on_evaluation, Carry::taken);
  }
  // A fine-tuned run's own data decide it.
  constexpr Role of_task() const { return with(&Role::on_finetune, Carry::dropped); }
  // It stays with the model when that is fine-tuned or exported.
  constexpr Role of_model() const { return with(&Role::on_finetune, Carry::taken); }
  // The option is part of what an evaluation's score means.
  constexpr Role of_score() const { return with(&Role::on_evaluation, Carry::taken); }
  // It cannot change in the middle of a run.
  constexpr Role fixed() const { return with(&Role::on_resume, Carry::binding); }
  // It names a file of which the checkpoint holds a copy.
  constexpr Role copied() const {
    return with(&Role::on_resume, Carry::dropped).with(&Role::on_evaluation, Carry::dropped);
  }
  // Every job of a run usually has it, so a resumed run says when it lacks it.
  constexpr Role recurring() const { return with(&Role::recurs, true); }
  constexpr Role among(Group others) const { return with(&Role::group, others); }
  // The ranks of a job may differ in it. They compare what a file holds, and not its path.
  constexpr Role per_machine() const { return with(&Role::ranks_agree, false); }

  constexpr Carry on(Use use) const {
    return use == Use::resume ? on_resume : use == Use::finetune ? on_finetune : on_evaluation;
  }

  Kind kind;
  Carry on_finetune;
  Carry on_resume;
  Carry on_evaluation;
  bool ranks_agree = true;
  bool recurs = false;
  Group group = alone;

 private:
  template <typename Value>
  constexpr Role with(Value Role::* member, Value value) const {
    Role role = *this;
    role.*member = value;
    return role;
  }
};

std::string_view name_of(Role::Kind kind);

// Names have dashes, such as "num-layers". Pass a recipe's settings to find its own options too.
Role role_of(const std::string& name, const Settings& settings = {});
std::vector<std::string> option_names(Program program);
std::vector<std::string> option_names(Program program, Role::Kind kind);

struct Inheritance {
  std::vector<std::string> conflicts;  // a line for each binding value that was contradicted
  std::vector<std::string> notes;      // what was taken, and what was given another value
};

// Fills in `settings` from a checkpoint's, as the options' roles say.
Inheritance inherit(Settings& settings, const Settings& checkpoint, Use use);

// Whether a flag, a file, a preset or code chose a value for any option of the group.
bool is_given(const Settings& settings, Role::Group group);

}  // namespace vitpar::config
