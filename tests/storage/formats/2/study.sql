BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'format-2');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MINIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_system_attributes" VALUES(1,1,'study:metric_names','["step_time"]');
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'format_version','2');
INSERT INTO "study_user_attributes" VALUES(2,1,'uid','"02e3bd"');
INSERT INTO "study_user_attributes" VALUES(3,1,'nemo_tune_version','"0.2.0"');
INSERT INTO "study_user_attributes" VALUES(4,1,'metrics','["step_time"]');
INSERT INTO "study_user_attributes" VALUES(5,1,'spec','{"name": "format-2", "workload": {"framework": "nemo", "recipe": null, "arguments": {}, "command": null, "script": null, "program": null, "log": null, "words": {}, "task": "pretrain", "seq_length": 4096, "global_batch_size": 64, "tokens": null, "model": {"config": null, "layers": 8, "hidden": 4096, "ffn_hidden": null, "heads": 32, "kv_heads": null, "vocab": null, "gated_mlp": null, "tied_embeddings": null, "experts": null, "top_k": null, "head_size": null, "expert_ffn_hidden": null, "shared_expert_ffn_hidden": null, "expert_layers": null, "q_lora_rank": null, "kv_lora_rank": null, "rope_head_size": null, "mtp_layers": null, "window": null, "full_attention_every": null}, "tokenizer": "null", "checkpoint": null, "data": {"files": {}, "split": "990,8,2", "index_folder": null, "source": null, "packed": false}, "overrides": {}}, "cluster": {"executor": "replay", "nodes": 1, "gpu": {"name": "h100", "vendor": "nvidia", "memory_gb": 80.0, "bf16_tflops": 989.0, "fp8_tflops": 1979.0, "fp4_tflops": null, "memory_gb_per_s": 3350.0, "link_gb_per_s": 450.0, "network_gb_per_s": 50.0, "link_domain": null, "mxfp8": false}, "gpus_per_node": 8, "price_per_gpu_hour": null, "account": null, "partition": null, "time": null, "image": null, "container": null, "mounts": [], "env": {}, "secrets": [], "python": null, "sbatch": {}, "srun": [], "numa_binding": null, "ssh": null, "hold": false, "hold_idle": 600, "max_retries": 3, "max_silence": 1200, "poll": null, "nemo_home": null, "offline": false, "table": "/study/table.csv"}, "space": null, "constraints": ["tp < 8"], "rules_off": [], "objective": {"metric": ["step_time"], "steps": [80, 100]}, "search": {"sampler": "grid", "early_stop": true, "baseline": true, "confirm": 1, "start_with": [], "learn_from": [], "best_for_each": [], "parallel": 1, "seed": 0, "budget": {"trials": null, "gpu_hours": null, "hours": null}}, "train": {"experiments": 1, "seeds": [], "jobs": 1, "retries": 1, "time": null, "steps": null, "steps_per_job": null, "start_from": null, "weights_only": false, "start_step": 0, "checkpoint_folder": null, "checkpoint_every": null, "save_at_end": true}, "output": null}');
INSERT INTO "study_user_attributes" VALUES(6,1,'fingerprint','{"workload.seq_length": 4096, "workload.global_batch_size": 64, "workload.model.layers": 8, "workload.model.hidden": 4096, "workload.model.heads": 32, "cluster.executor": "replay", "cluster.nodes": 1, "cluster.gpus_per_node": 8, "cluster.gpu": "h100", "cluster.image": null, "cluster.python": null, "objective.metric": ["step_time"], "objective.steps": [80, 100]}');
INSERT INTO "study_user_attributes" VALUES(7,1,'code_digest','"4f53cda18c2b"');
INSERT INTO "study_user_attributes" VALUES(8,1,'edited_at','0');
INSERT INTO "study_user_attributes" VALUES(9,1,'retry_key','"2e77f8299cd8"');
INSERT INTO "study_user_attributes" VALUES(10,1,'kept_settings','{}');
INSERT INTO "study_user_attributes" VALUES(11,1,'kept_space','null');
INSERT INTO "study_user_attributes" VALUES(12,1,'kept_trials','[]');
INSERT INTO "study_user_attributes" VALUES(13,1,'switch_words','{}');
INSERT INTO "study_user_attributes" VALUES(14,1,'own_sampler','""');
INSERT INTO "study_user_attributes" VALUES(15,1,'is_finished','false');
INSERT INTO "study_user_attributes" VALUES(16,1,'description','null');
INSERT INTO "study_user_attributes" VALUES(17,1,'experience','null');
INSERT INTO "study_user_attributes" VALUES(18,1,'prepared','{}');
INSERT INTO "study_user_attributes" VALUES(19,1,'preparation_jobs','0');
INSERT INTO "study_user_attributes" VALUES(20,1,'defaults','{"global_batch_size": 64}');
INSERT INTO "study_user_attributes" VALUES(21,1,'baseline','null');
INSERT INTO "study_user_attributes" VALUES(22,1,'groups','[]');
INSERT INTO "study_user_attributes" VALUES(23,1,'candidates','5');
INSERT INTO "study_user_attributes" VALUES(24,1,'rejected','{"tp < 8": 1}');
INSERT INTO "study_user_attributes" VALUES(25,1,'notes','[]');
INSERT INTO "study_user_attributes" VALUES(26,1,'outside','[]');
INSERT INTO "study_user_attributes" VALUES(27,1,'retryable','[]');
INSERT INTO "study_user_attributes" VALUES(28,1,'placements','[{"since": 0, "where": "the default partition"}]');
INSERT INTO "study_user_attributes" VALUES(29,1,'spoiled','[]');
INSERT INTO "study_user_attributes" VALUES(30,1,'findings','[{"kind": "winner_repeated", "facts": {"runs": 2, "step_times_s": [2.0, 2.0]}}]');
INSERT INTO "study_user_attributes" VALUES(31,1,'doubts','[]');
INSERT INTO "study_user_attributes" VALUES(32,1,'verification','null');
INSERT INTO "study_user_attributes" VALUES(33,1,'ending','"All 5 valid candidates were tried."');
INSERT INTO "study_user_attributes" VALUES(34,1,'hours','0.42819444444444443');
INSERT INTO "study_user_attributes" VALUES(35,1,'overhead_gpu_hours','0.0');
INSERT INTO "study_user_attributes" VALUES(36,1,'lease','null');
INSERT INTO "study_user_attributes" VALUES(37,1,'winner','3');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_intermediate_values" VALUES(1,2,4,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,2,10,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(3,2,16,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(4,2,22,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(5,2,28,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(6,2,34,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(7,2,40,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(8,2,46,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(9,2,52,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(10,2,58,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(11,2,64,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(12,2,70,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(13,2,76,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(14,2,82,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(15,2,88,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(16,2,94,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(17,2,100,2.5,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(18,4,4,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(19,4,10,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(20,4,16,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(21,4,22,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(22,4,28,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(23,4,34,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(24,4,40,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(25,4,46,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(26,4,52,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(27,4,58,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(28,4,64,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(29,4,70,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(30,4,76,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(31,4,82,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(32,4,88,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(33,4,94,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(34,4,100,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(35,5,0,4.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(36,5,1,4.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(37,5,2,4.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(38,5,3,4.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(39,5,4,4.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(40,5,5,4.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(41,8,4,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(42,8,10,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(43,8,16,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(44,8,22,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(45,8,28,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(46,8,34,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(47,8,40,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(48,8,46,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(49,8,52,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(50,8,58,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(51,8,64,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(52,8,70,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(53,8,76,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(54,8,82,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(55,8,88,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(56,8,94,2.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(57,8,100,2.0,'FINITE');
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,1,'tp',8.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(2,1,'micro_batch_size',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(3,1,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(4,2,'tp',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(5,2,'micro_batch_size',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(6,2,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(7,3,'tp',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(8,3,'micro_batch_size',2.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(9,3,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(10,4,'tp',2.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(11,4,'micro_batch_size',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(12,4,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(13,5,'tp',2.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(14,5,'micro_batch_size',2.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(15,5,'recompute',2.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(16,6,'tp',4.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(17,6,'micro_batch_size',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(18,6,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(19,7,'tp',4.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(20,7,'micro_batch_size',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(21,7,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
INSERT INTO "trial_params" VALUES(22,8,'tp',2.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 8}}');
INSERT INTO "trial_params" VALUES(23,8,'micro_batch_size',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(24,8,'recompute',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["none", "selective", "full"]}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'outcome','"invalid"');
INSERT INTO "trial_user_attributes" VALUES(2,1,'reason','"the constraint tp < 8 is false"');
INSERT INTO "trial_user_attributes" VALUES(3,1,'steps_run','0');
INSERT INTO "trial_user_attributes" VALUES(4,1,'gpu_hours','0.0');
INSERT INTO "trial_user_attributes" VALUES(5,1,'settings','{"tp": 8, "micro_batch_size": 1, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(6,1,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 8, "micro_batch_size": 1, "recompute": "none"}, "cause": "tp < 8"}');
INSERT INTO "trial_user_attributes" VALUES(7,2,'outcome','"ok"');
INSERT INTO "trial_user_attributes" VALUES(8,2,'reason','"measured over 21 steps"');
INSERT INTO "trial_user_attributes" VALUES(9,2,'steps_run','101');
INSERT INTO "trial_user_attributes" VALUES(10,2,'gpu_hours','0.8388888888888889');
INSERT INTO "trial_user_attributes" VALUES(11,2,'settings','{"tp": 1, "micro_batch_size": 1, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(12,2,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 1, "micro_batch_size": 1, "recompute": "none"}, "log": "/study/runs/format-2/trials/0001-02e3bd/job.log", "gpus": 8, "spread_s": 0.0, "steps_counted": 21, "tokens_per_second": 104857.6, "tokens_per_second_per_gpu": 13107.2, "mfu": 0.1978050662362726, "estimated_step_time_s": 0.9350306310642638, "estimated_memory_gb": 29.693172454833984, "log_tail": "Replayed | global_step: 71 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 72 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 73 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 74 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 75 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 76 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 77 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 78 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 79 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 80 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 81 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 82 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 83 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 84 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 85 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 86 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 87 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 88 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 89 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 90 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 91 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 92 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 93 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 94 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 95 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 96 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 97 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 98 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 99 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5\nReplayed | global_step: 100 | peak_memory_usage: 42949672960 | train_step_timing in s: 2.5"}');
INSERT INTO "trial_user_attributes" VALUES(13,2,'job_id','"replay-0001"');
INSERT INTO "trial_user_attributes" VALUES(14,2,'step_time_s','2.5');
INSERT INTO "trial_user_attributes" VALUES(15,2,'peak_memory_gb','40.0');
INSERT INTO "trial_user_attributes" VALUES(16,2,'step_times','{"0": 2.5, "1": 2.5, "2": 2.5, "3": 2.5, "4": 2.5, "5": 2.5, "6": 2.5, "7": 2.5, "8": 2.5, "9": 2.5, "10": 2.5, "11": 2.5, "12": 2.5, "13": 2.5, "14": 2.5, "15": 2.5, "16": 2.5, "17": 2.5, "18": 2.5, "19": 2.5, "20": 2.5, "21": 2.5, "22": 2.5, "23": 2.5, "24": 2.5, "25": 2.5, "26": 2.5, "27": 2.5, "28": 2.5, "29": 2.5, "30": 2.5, "31": 2.5, "32": 2.5, "33": 2.5, "34": 2.5, "35": 2.5, "36": 2.5, "37": 2.5, "38": 2.5, "39": 2.5, "40": 2.5, "41": 2.5, "42": 2.5, "43": 2.5, "44": 2.5, "45": 2.5, "46": 2.5, "47": 2.5, "48": 2.5, "49": 2.5, "50": 2.5, "51": 2.5, "52": 2.5, "53": 2.5, "54": 2.5, "55": 2.5, "56": 2.5, "57": 2.5, "58": 2.5, "59": 2.5, "60": 2.5, "61": 2.5, "62": 2.5, "63": 2.5, "64": 2.5, "65": 2.5, "66": 2.5, "67": 2.5, "68": 2.5, "69": 2.5, "70": 2.5, "71": 2.5, "72": 2.5, "73": 2.5, "74": 2.5, "75": 2.5, "76": 2.5, "77": 2.5, "78": 2.5, "79": 2.5, "80": 2.5, "81": 2.5, "82": 2.5, "83": 2.5, "84": 2.5, "85": 2.5, "86": 2.5, "87": 2.5, "88": 2.5, "89": 2.5, "90": 2.5, "91": 2.5, "92": 2.5, "93": 2.5, "94": 2.5, "95": 2.5, "96": 2.5, "97": 2.5, "98": 2.5, "99": 2.5, "100": 2.5}');
INSERT INTO "trial_user_attributes" VALUES(17,2,'startup_s','125.0');
INSERT INTO "trial_user_attributes" VALUES(18,3,'outcome','"oom"');
INSERT INTO "trial_user_attributes" VALUES(19,3,'reason','"out of GPU memory: torch.OutOfMemoryError: CUDA out of memory (replayed)"');
INSERT INTO "trial_user_attributes" VALUES(20,3,'steps_run','0');
INSERT INTO "trial_user_attributes" VALUES(21,3,'gpu_hours','0.26666666666666666');
INSERT INTO "trial_user_attributes" VALUES(22,3,'settings','{"tp": 1, "micro_batch_size": 2, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(23,3,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 1, "micro_batch_size": 2, "recompute": "none"}, "log": "/study/runs/format-2/trials/0002-02e3bd/job.log", "gpus": 8, "estimated_step_time_s": 0.8852370250410764, "estimated_memory_gb": 39.510616302490234, "cause": "out_of_memory", "blame": "settings", "line": "torch.OutOfMemoryError: CUDA out of memory (replayed)", "advice": "Allow more parallelism, more recompute or a smaller micro batch.", "log_tail": "torch.OutOfMemoryError: CUDA out of memory (replayed)"}');
INSERT INTO "trial_user_attributes" VALUES(24,3,'job_id','"replay-0002"');
INSERT INTO "trial_user_attributes" VALUES(25,4,'outcome','"ok"');
INSERT INTO "trial_user_attributes" VALUES(26,4,'reason','"measured over 21 steps"');
INSERT INTO "trial_user_attributes" VALUES(27,4,'steps_run','101');
INSERT INTO "trial_user_attributes" VALUES(28,4,'gpu_hours','0.7244444444444444');
INSERT INTO "trial_user_attributes" VALUES(29,4,'settings','{"tp": 2, "micro_batch_size": 1, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(30,4,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 2, "micro_batch_size": 1, "recompute": "none"}, "log": "/study/runs/format-2/trials/0003-02e3bd/job.log", "gpus": 8, "spread_s": 0.0, "steps_counted": 21, "tokens_per_second": 131072.0, "tokens_per_second_per_gpu": 16384.0, "mfu": 0.24725633279534076, "estimated_step_time_s": 1.044008635690435, "estimated_memory_gb": 18.196659088134766, "log_tail": "Replayed | global_step: 71 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 72 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 73 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 74 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 75 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 76 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 77 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 78 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 79 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 80 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 81 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 82 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 83 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 84 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 85 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 86 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 87 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 88 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 89 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 90 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 91 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 92 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 93 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 94 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 95 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 96 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 97 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 98 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 99 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 100 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0"}');
INSERT INTO "trial_user_attributes" VALUES(31,4,'job_id','"replay-0003"');
INSERT INTO "trial_user_attributes" VALUES(32,4,'step_time_s','2.0');
INSERT INTO "trial_user_attributes" VALUES(33,4,'peak_memory_gb','30.0');
INSERT INTO "trial_user_attributes" VALUES(34,4,'step_times','{"0": 2.0, "1": 2.0, "2": 2.0, "3": 2.0, "4": 2.0, "5": 2.0, "6": 2.0, "7": 2.0, "8": 2.0, "9": 2.0, "10": 2.0, "11": 2.0, "12": 2.0, "13": 2.0, "14": 2.0, "15": 2.0, "16": 2.0, "17": 2.0, "18": 2.0, "19": 2.0, "20": 2.0, "21": 2.0, "22": 2.0, "23": 2.0, "24": 2.0, "25": 2.0, "26": 2.0, "27": 2.0, "28": 2.0, "29": 2.0, "30": 2.0, "31": 2.0, "32": 2.0, "33": 2.0, "34": 2.0, "35": 2.0, "36": 2.0, "37": 2.0, "38": 2.0, "39": 2.0, "40": 2.0, "41": 2.0, "42": 2.0, "43": 2.0, "44": 2.0, "45": 2.0, "46": 2.0, "47": 2.0, "48": 2.0, "49": 2.0, "50": 2.0, "51": 2.0, "52": 2.0, "53": 2.0, "54": 2.0, "55": 2.0, "56": 2.0, "57": 2.0, "58": 2.0, "59": 2.0, "60": 2.0, "61": 2.0, "62": 2.0, "63": 2.0, "64": 2.0, "65": 2.0, "66": 2.0, "67": 2.0, "68": 2.0, "69": 2.0, "70": 2.0, "71": 2.0, "72": 2.0, "73": 2.0, "74": 2.0, "75": 2.0, "76": 2.0, "77": 2.0, "78": 2.0, "79": 2.0, "80": 2.0, "81": 2.0, "82": 2.0, "83": 2.0, "84": 2.0, "85": 2.0, "86": 2.0, "87": 2.0, "88": 2.0, "89": 2.0, "90": 2.0, "91": 2.0, "92": 2.0, "93": 2.0, "94": 2.0, "95": 2.0, "96": 2.0, "97": 2.0, "98": 2.0, "99": 2.0, "100": 2.0}');
INSERT INTO "trial_user_attributes" VALUES(35,4,'startup_s','124.0');
INSERT INTO "trial_user_attributes" VALUES(36,5,'outcome','"stopped"');
INSERT INTO "trial_user_attributes" VALUES(37,5,'reason','"By step 5 it took 4 s a step, 100% behind the best so far."');
INSERT INTO "trial_user_attributes" VALUES(38,5,'steps_run','6');
INSERT INTO "trial_user_attributes" VALUES(39,5,'gpu_hours','0.3377777777777778');
INSERT INTO "trial_user_attributes" VALUES(40,5,'settings','{"tp": 2, "micro_batch_size": 2, "recompute": "full"}');
INSERT INTO "trial_user_attributes" VALUES(41,5,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 2, "micro_batch_size": 2, "recompute": "full"}, "log": "/study/runs/format-2/trials/0004-02e3bd/job.log", "gpus": 8, "screened_step_time_s": 4.0, "estimated_step_time_s": 1.2744512691489271, "estimated_memory_gb": 17.16788101196289, "log_tail": "Replayed | global_step: 0 | peak_memory_usage: 21474836480 | train_step_timing in s: 4.0\nReplayed | global_step: 1 | peak_memory_usage: 21474836480 | train_step_timing in s: 4.0\nReplayed | global_step: 2 | peak_memory_usage: 21474836480 | train_step_timing in s: 4.0\nReplayed | global_step: 3 | peak_memory_usage: 21474836480 | train_step_timing in s: 4.0\nReplayed | global_step: 4 | peak_memory_usage: 21474836480 | train_step_timing in s: 4.0\nReplayed | global_step: 5 | peak_memory_usage: 21474836480 | train_step_timing in s: 4.0"}');
INSERT INTO "trial_user_attributes" VALUES(42,5,'job_id','"replay-0004"');
INSERT INTO "trial_user_attributes" VALUES(43,5,'peak_memory_gb','20.0');
INSERT INTO "trial_user_attributes" VALUES(44,5,'step_times','{"0": 4.0, "1": 4.0, "2": 4.0, "3": 4.0, "4": 4.0, "5": 4.0}');
INSERT INTO "trial_user_attributes" VALUES(45,5,'startup_s','128.0');
INSERT INTO "trial_user_attributes" VALUES(46,6,'outcome','"failed"');
INSERT INTO "trial_user_attributes" VALUES(47,6,'reason','"the job crashed: RuntimeError: the table has a failure for tp=4 micro_batch_size=1 recompute=none"');
INSERT INTO "trial_user_attributes" VALUES(48,6,'steps_run','0');
INSERT INTO "trial_user_attributes" VALUES(49,6,'gpu_hours','0.26666666666666666');
INSERT INTO "trial_user_attributes" VALUES(50,6,'settings','{"tp": 4, "micro_batch_size": 1, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(51,6,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 4, "micro_batch_size": 1, "recompute": "none"}, "log": "/study/runs/format-2/trials/0005-02e3bd/job.log", "gpus": 8, "estimated_step_time_s": 1.3039268614355974, "estimated_memory_gb": 12.448402404785156, "cause": "crash", "blame": "settings", "is_unproved": true, "line": "RuntimeError: the table has a failure for tp=4 micro_batch_size=1 recompute=none", "advice": "Read the log.", "log_tail": "RuntimeError: the table has a failure for tp=4 micro_batch_size=1 recompute=none"}');
INSERT INTO "trial_user_attributes" VALUES(52,6,'job_id','"replay-0005"');
INSERT INTO "trial_user_attributes" VALUES(53,7,'outcome','"failed"');
INSERT INTO "trial_user_attributes" VALUES(54,7,'reason','"the job crashed: RuntimeError: the table has a failure for tp=4 micro_batch_size=1 recompute=none"');
INSERT INTO "trial_user_attributes" VALUES(55,7,'steps_run','0');
INSERT INTO "trial_user_attributes" VALUES(56,7,'gpu_hours','0.26666666666666666');
INSERT INTO "trial_user_attributes" VALUES(57,7,'settings','{"tp": 4, "micro_batch_size": 1, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(58,7,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 4, "micro_batch_size": 1, "recompute": "none"}, "log": "/study/runs/format-2/trials/0006-02e3bd/job.log", "gpus": 8, "estimated_step_time_s": 1.3039268614355974, "estimated_memory_gb": 12.448402404785156, "cause": "crash", "blame": "settings", "line": "RuntimeError: the table has a failure for tp=4 micro_batch_size=1 recompute=none", "advice": "Read the log.", "log_tail": "RuntimeError: the table has a failure for tp=4 micro_batch_size=1 recompute=none"}');
INSERT INTO "trial_user_attributes" VALUES(59,7,'job_id','"replay-0006"');
INSERT INTO "trial_user_attributes" VALUES(60,8,'outcome','"ok"');
INSERT INTO "trial_user_attributes" VALUES(61,8,'reason','"measured over 21 steps"');
INSERT INTO "trial_user_attributes" VALUES(62,8,'steps_run','101');
INSERT INTO "trial_user_attributes" VALUES(63,8,'gpu_hours','0.7244444444444444');
INSERT INTO "trial_user_attributes" VALUES(64,8,'settings','{"tp": 2, "micro_batch_size": 1, "recompute": "none"}');
INSERT INTO "trial_user_attributes" VALUES(65,8,'details','{"resolved": {"nodes": 1, "global_batch_size": 64, "tp": 2, "micro_batch_size": 1, "recompute": "none"}, "role": "confirm", "log": "/study/runs/format-2/trials/0007-02e3bd/job.log", "gpus": 8, "spread_s": 0.0, "steps_counted": 21, "tokens_per_second": 131072.0, "tokens_per_second_per_gpu": 16384.0, "mfu": 0.24725633279534076, "estimated_step_time_s": 1.044008635690435, "estimated_memory_gb": 18.196659088134766, "log_tail": "Replayed | global_step: 71 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 72 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 73 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 74 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 75 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 76 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 77 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 78 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 79 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 80 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 81 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 82 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 83 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 84 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 85 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 86 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 87 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 88 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 89 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 90 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 91 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 92 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 93 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 94 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 95 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 96 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 97 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 98 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 99 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0\nReplayed | global_step: 100 | peak_memory_usage: 32212254720 | train_step_timing in s: 2.0"}');
INSERT INTO "trial_user_attributes" VALUES(66,8,'job_id','"replay-0007"');
INSERT INTO "trial_user_attributes" VALUES(67,8,'step_time_s','2.0');
INSERT INTO "trial_user_attributes" VALUES(68,8,'peak_memory_gb','30.0');
INSERT INTO "trial_user_attributes" VALUES(69,8,'step_times','{"0": 2.0, "1": 2.0, "2": 2.0, "3": 2.0, "4": 2.0, "5": 2.0, "6": 2.0, "7": 2.0, "8": 2.0, "9": 2.0, "10": 2.0, "11": 2.0, "12": 2.0, "13": 2.0, "14": 2.0, "15": 2.0, "16": 2.0, "17": 2.0, "18": 2.0, "19": 2.0, "20": 2.0, "21": 2.0, "22": 2.0, "23": 2.0, "24": 2.0, "25": 2.0, "26": 2.0, "27": 2.0, "28": 2.0, "29": 2.0, "30": 2.0, "31": 2.0, "32": 2.0, "33": 2.0, "34": 2.0, "35": 2.0, "36": 2.0, "37": 2.0, "38": 2.0, "39": 2.0, "40": 2.0, "41": 2.0, "42": 2.0, "43": 2.0, "44": 2.0, "45": 2.0, "46": 2.0, "47": 2.0, "48": 2.0, "49": 2.0, "50": 2.0, "51": 2.0, "52": 2.0, "53": 2.0, "54": 2.0, "55": 2.0, "56": 2.0, "57": 2.0, "58": 2.0, "59": 2.0, "60": 2.0, "61": 2.0, "62": 2.0, "63": 2.0, "64": 2.0, "65": 2.0, "66": 2.0, "67": 2.0, "68": 2.0, "69": 2.0, "70": 2.0, "71": 2.0, "72": 2.0, "73": 2.0, "74": 2.0, "75": 2.0, "76": 2.0, "77": 2.0, "78": 2.0, "79": 2.0, "80": 2.0, "81": 2.0, "82": 2.0, "83": 2.0, "84": 2.0, "85": 2.0, "86": 2.0, "87": 2.0, "88": 2.0, "89": 2.0, "90": 2.0, "91": 2.0, "92": 2.0, "93": 2.0, "94": 2.0, "95": 2.0, "96": 2.0, "97": 2.0, "98": 2.0, "99": 2.0, "100": 2.0}');
INSERT INTO "trial_user_attributes" VALUES(70,8,'startup_s','124.0');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,2,0,2.5,'FINITE');
INSERT INTO "trial_values" VALUES(2,4,0,2.0,'FINITE');
INSERT INTO "trial_values" VALUES(3,8,0,2.0,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'PRUNED','2026-12-31 08:27:24.122572','2026-12-31 08:27:24.122508');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2026-12-31 08:27:24.460465','2026-12-31 08:27:25.485432');
INSERT INTO "trials" VALUES(3,2,1,'PRUNED','2026-12-31 08:27:25.514418','2026-12-31 08:27:25.799127');
INSERT INTO "trials" VALUES(4,3,1,'COMPLETE','2026-12-31 08:27:25.822399','2026-12-31 08:27:26.950486');
INSERT INTO "trials" VALUES(5,4,1,'PRUNED','2026-12-31 08:27:26.982332','2026-12-31 08:27:27.591585');
INSERT INTO "trials" VALUES(6,5,1,'PRUNED','2026-12-31 08:27:27.626384','2026-12-31 08:27:27.979732');
INSERT INTO "trials" VALUES(7,6,1,'PRUNED','2026-12-31 08:27:28.010530','2026-12-31 08:27:28.407560');
INSERT INTO "trials" VALUES(8,7,1,'COMPLETE','2026-12-31 08:27:28.434307','2026-12-31 08:27:29.503458');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
