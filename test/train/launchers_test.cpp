#include "vitpar/dist/launchers.h"

#include <list>

#include "support/commands.h"

namespace vitpar::test {
namespace {

// Sets NAME=value for as long as it lives.
class Variables {
 public:
  explicit Variables(const std::string& text) {
    for (const std::string& word : words(text)) {
      const std::string& name = names_.emplace_back(word.substr(0, word.find('=')));
      setenv(name.c_str(), word.c_str() + name.size() + 1, /*replace=*/1);
    }
  }
  ~Variables() {
    for (const std::string& name : names_) {
      unsetenv(name.c_str());
    }
  }

 private:
  std::vector<std::string> names_;
};

std::string place_under(const std::string& text) {
  const Variables variables(text);
  const dist::Place place = dist::find_place();
  return concat(place.launcher, " ", place.rank, "/", place.size, " ",
                place.local_rank.value_or(-1), "/", place.local_size.value_or(-1), " ",
                place.master);
}

const std::string kScript =
    "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=20 SLURM_JOB_NODELIST=n[08-09],m3 ";
const std::string kStep =
    kScript +
    "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=20 SLURM_PROCID=17 SLURM_LOCALID=1 SLURM_NODEID=2"
    " SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_STEP_NODELIST=n09,m3 ";
const std::string kOpenMpi =
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 ";

}  // namespace

TEST_CASE("each launcher's variables give a place, and the innermost wins", "[train]") {
  const Scratch scratch;
  const std::string pbs =
      "PBS_NODEFILE=" + scratch.write("nodes", "x1.hsn\nx1.hsn\r\nx2.hsn\nx3.hsn").string();
  CHECK(place_under(kScript) == " 0/1 -1/-1 ");
  CHECK(place_under(kScript + "SLURM_STEP_ID=4294967290") == " 0/1 -1/-1 ");
  CHECK(place_under(kStep) == "srun 17/20 1/4 n09");
  CHECK(place_under(kStep + "SLURM_NODEID=1 MASTER_ADDR=head") == "srun 17/20 1/8 head");
  CHECK(place_under(kStep + "RANK=0 WORLD_SIZE=3") == "srun 17/20 1/4 n09");
  CHECK(place_under(kStep + "PMI_RANK=17 PMI_SIZE=20") == "srun 17/20 1/4 n09");
  CHECK(place_under(kStep + "RANK=17 WORLD_SIZE=20 LOCAL_RANK=1") == "torchrun 17/20 1/4 n08");
  CHECK(place_under(kStep + kOpenMpi) == "Open MPI 3/4 1/2 n08");
  CHECK(place_under(kStep + kOpenMpi + "RANK=5 WORLD_SIZE=6 LOCAL_RANK=2 LOCAL_WORLD_SIZE=3") ==
        "torchrun 5/6 2/3 n08");
  CHECK(place_under(pbs + " PMI_RANK=2 PMI_SIZE=6 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2") ==
        "MPICH 2/6 0/2 x1.hsn");
  CHECK(place_under(pbs + " PMI_RANK=5 PMI_SIZE=8 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4") ==
        "PALS 5/8 1/4 x1.hsn");
  CHECK(place_under(pbs + " PALS_RANKID=30 PALS_LOCAL_RANKID=6 PALS_LOCAL_SIZE=12") ==
        "PALS 30/36 6/12 x1.hsn");
  CHECK_THROWS_WITH(place_under("PALS_RANKID=1 PALS_LOCAL_SIZE=2"),
                    ContainsSubstring("PBS_NODEFILE"));
  CHECK(dist::first_host("r[2-3]n[007,9],b") == "r2n007");
}

TEST_CASE("two jobs of PALS share a machine with no master named", "[train]") {
  const Scratch scratch;
  const std::string run =
      " pretrain_gpt --preset gpt-tiny --mock-data --train-iters 3 --eval-iters 0 --threads 1 "
      "--metrics-file metrics.jsonl";
  std::list<Process> ranks;
  for (int i = 0; i < 4; ++i) {
    ranks.emplace_back(command_line(concat(
        "PBS_NODEFILE=", scratch.write("nodes", "far-away\n").string(), " PALS_APID=", getpid(),
        "-", i / 2, " PALS_LOCAL_SIZE=2 PALS_RANKID=", i % 2, " PALS_LOCAL_RANKID=", i % 2, run)));
  }
  Process local(command_line(run + " --nproc 2"));
  REQUIRE(local.wait() == 0);
  for (int i = 0; Process& rank : ranks) {
    CHECK(rank.wait() == 0);
    if (i++ % 2 == 0) {
      CHECK(rank.metrics().at(2)["loss"] == local.metrics().at(2)["loss"]);
    }
  }
}

TEST_CASE("a batch script without srun runs alone, and says so", "[train]") {
  CHECK_THAT(output_of(kScript +
                       "pretrain_gpt --preset gpt-tiny --mock-data --train-iters 1 --eval-iters 0"),
             ContainsSubstring("it runs alone") && ContainsSubstring("ranks: 1 "));
}

TEST_CASE("a job that cannot form says which ranks are missing", "[train]") {
  const auto rank = [](int number) {
    return command_line(
        concat("OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=6 PMIX_NAMESPACE=", getpid(),
               " OMPI_COMM_WORLD_RANK=", number,
               " pretrain_gpt --preset gpt-tiny --mock-data --distributed-timeout-minutes ",
               number == 0 ? 0.1 : 0.5));
  };
  Process third(rank(2));
  Process first(rank(0));
  for (Process* process : {&first, &third}) {
    CHECK(process->wait() == 1);
    CHECK_THAT(process->errors(), ContainsSubstring("ranks 1, 3 to 5 did not come"));
  }
}

}  // namespace vitpar::test
