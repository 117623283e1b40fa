# Made-up figures in the form of `vitpar selftest`, with only the keys that predictions read.
format: 1
job: {ranks: 8, nodes: 2, device: "cuda", backend: "nccl"}
nodes:
  - {node: 0, ranks: 4, logical_cpus: 64}
ranks:
  - {rank: 0, device_memory_bytes: 32000000000, threads: 16, peak_flops_per_second: 2.0e+14}
memory_bytes_per_second: {least: 9.0e+11, median: 1.0e+12, most: 1.1e+12}
operations:
  - {type: "fp32", name: "matmul", size: 256, per_second: 1.0e+13}
  - {type: "fp32", name: "matmul", size: 1024, per_second: 2.0e+13}
  - {type: "fp32", name: "attention", size: 32, per_second: 8.0e+12}
  - {type: "fp32", name: "attention_with_dropout", size: 32, per_second: 6.0e+12}
  - {type: "fp32", name: "elementwise", per_second: 7.0e+11}
operation_seconds: 3.0e-05
overlap_cost: 0.25
collectives:
  - {scope: "within_node", name: "all_reduce", ranks: 4, latency_seconds: 2.0e-05, bus_bytes_per_second: 1.0e+11}
  - {scope: "between_nodes", name: "all_reduce", ranks: 2, latency_seconds: 6.0e-05, bus_bytes_per_second: 1.0e+10}
