version: v0.12
superbench:
  rules:
    railcast_case_0:
      function: variance
      criteria: "lambda x:x<-0.114100"
      categories: NCCL
      metrics:
        - "nccl-bw/allreduce_1073741824_busbw"
