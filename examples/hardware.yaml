# The built-in h100 with a network of 400 Gbit/s, as a start for describing a cluster by hand.
# These figures are not measured; `vitpar selftest --output FILE` writes a file whose figures are.
#
#   pretrain_gpt --preset opt-13b --search-layouts --world-size 64 --hardware examples/hardware.yaml
format: 1
job: {device: cuda}
nodes:
  - {ranks: 8, logical_cpus: 96}
ranks:
  - {device_memory_bytes: 8.5e+10, peak_flops_per_second: 9.89e+14, threads: 12}
# Of square matmuls of size 4,096. The other operations' rates are scaled from these.
matrix_flops_per_second: {bf16: {median: 6.6e+14}, tf32: {median: 3.3e+14}, fp32: {median: 4.5e+13}}
memory_bytes_per_second: {median: 2.85e+12}
# Each latency is that of a group of so many ranks.
collectives:
  - {scope: within_node, name: all_reduce, ranks: 8, latency_seconds: 1.5e-05, bus_bytes_per_second: 3.0e+11}
  - {scope: within_node, name: reduce_scatter, ranks: 8, latency_seconds: 3.5e-05, bus_bytes_per_second: 3.0e+11}
  - {scope: within_node, name: all_gather, ranks: 8, latency_seconds: 3.5e-05, bus_bytes_per_second: 3.0e+11}
  - {scope: within_node, name: all_to_all, ranks: 8, latency_seconds: 3.5e-05, bus_bytes_per_second: 3.0e+11}
  - {scope: within_node, name: exchange, ranks: 8, latency_seconds: 5.0e-06, bus_bytes_per_second: 3.0e+11}
  - {scope: between_nodes, name: all_reduce, ranks: 2, latency_seconds: 2.0e-05, bus_bytes_per_second: 4.0e+10}
  - {scope: between_nodes, name: reduce_scatter, ranks: 2, latency_seconds: 2.0e-05, bus_bytes_per_second: 4.0e+10}
  - {scope: between_nodes, name: all_gather, ranks: 2, latency_seconds: 2.0e-05, bus_bytes_per_second: 4.0e+10}
  - {scope: between_nodes, name: all_to_all, ranks: 2, latency_seconds: 2.0e-05, bus_bytes_per_second: 4.0e+10}
  - {scope: between_nodes, name: exchange, ranks: 2, latency_seconds: 2.0e-05, bus_bytes_per_second: 4.0e+10}
