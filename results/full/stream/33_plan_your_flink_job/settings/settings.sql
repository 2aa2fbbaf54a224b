-- Written by graphalloc. Run before the job's statements. The cluster's options are in config.yaml.
-- Leave the job's default parallelism as it is: its chains and their ids depend on it. Flink 2.0 to
-- 2.3 ignore the overrides without a word, in config.yaml and in SQL alike (FLINK-38770). There, run
-- the job with jobmanager.scheduler: adaptive, and after each submission send the rescale request:
-- --apply, or rescale.json.
SET 'pipeline.jobvertex-parallelism-overrides' = 'bc764cd8ddf7a0cff126f51c16239658:1,0a448493b4782967b150582570326227:1,8d01de54ef6e410ff9b60669ec72e305:6,5c51e52cde5a1c4df827ddb38fbc8da9:4,8d4bf0f1f075fa226f45e1d6657b0133:3,16061b58cdc4b66e000d5d98f543c68e:1';
