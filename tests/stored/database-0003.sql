BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	state TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	request_id TEXT NOT NULL, 
	title TEXT NOT NULL, 
	options TEXT NOT NULL, 
	phase TEXT NOT NULL, 
	error_reason TEXT NOT NULL, 
	error_message TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	seconds_run DOUBLE NOT NULL, 
	ended DOUBLE, 
	best_score DOUBLE, 
	cancelling BOOLEAN NOT NULL, 
	has_model BOOLEAN NOT NULL, 
	trials_done INTEGER NOT NULL, 
	trials_planned INTEGER, 
	best_circuits BIGINT, 
	PRIMARY KEY (number), 
	UNIQUE (owner, request_id), 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'0123456789ab','running','ada','r','classification','{"metric":null,"min_score":null,"n_trials":5,"time_limit":null,"families":[],"embeddings":[],"layers":[],"readouts":[],"max_qubits":10,"n_clusters":null,"cv":5,"time_ordered":false,"shots":1024,"seed":0,"n_cores":null,"n_seeds":3,"n_epochs":null,"contamination":null,"tolerance_rows":null,"tolerance_days":null,"recipe":null,"circuit":null,"device":"simulator","budget":null,"dry_run":false}','','','',1800000000.0,0.0,NULL,NULL,0,0,1,NULL,NULL);
CREATE TABLE ledger (
	id INTEGER NOT NULL, 
	owner TEXT NOT NULL, 
	state TEXT NOT NULL, 
	job TEXT NOT NULL, 
	device TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	tag TEXT NOT NULL, 
	ibm_id TEXT NOT NULL, 
	manifest TEXT NOT NULL, 
	budget DOUBLE NOT NULL, 
	estimate DOUBLE NOT NULL, 
	reserved DOUBLE NOT NULL, 
	charged DOUBLE NOT NULL, 
	created DOUBLE NOT NULL, 
	resource_units DOUBLE, 
	sent DOUBLE, 
	settled DOUBLE, 
	circuits INTEGER NOT NULL, 
	shots INTEGER NOT NULL, has_complete_bill BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger" VALUES(1,'ada','settled','0123456789ab','ibm:example','job','tag','job0','',10.0,5.0,6.0,4.5,1799305942.4562013,45.0,1799305942.4593005,1799305942.4612079,8,1024,0);
INSERT INTO "ledger" VALUES(2,'ada','settled','predict-ada-r','ibm:example','job','tag1','job1','',40.0,5.0,15.0,15.0,1799390000.0,150.0,1799390000.0,1799390000.0,8,1024,0);
INSERT INTO "ledger" VALUES(3,'ada','settled','predict-ada-r','ibm:example','job','tag2','job2','',40.0,5.0,15.0,8.5,1799390000.0,85.0,1799390000.0,1799390000.0,8,1024,1);
CREATE TABLE measurements (
	"key" TEXT NOT NULL, 
	job TEXT NOT NULL, 
	calibration TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	outcomes BLOB NOT NULL, 
	flips BLOB NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	revoked BOOLEAN NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(owner) REFERENCES users (name), 
	UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('980ccdde','ada','66b052ab9d113af349dcab697c32950daabe893c2c57cd648e3084ca9d8192c0',1799305942.4118784,0);
CREATE TABLE trials (
	job_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	candidate TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	worker TEXT NOT NULL, 
	started DOUBLE NOT NULL, 
	ended DOUBLE NOT NULL, 
	PRIMARY KEY (job_id, number), 
	FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('0123456789ab',0,'{"trial":0,"settings":{"family":"projected_kernel","gaps":"median","scaling":"standard","reduction":"pca","all_rows":true,"embedding":"angle","qubits":3,"scale":0.5,"depth":0,"bases":1,"trained":false,"bandwidth":0.5,"readout":"svm","C":3.0},"state":"complete","reason":"","score":0.8958333333333334,"score_error":0.04168783331302777,"finalist_score":null,"n_qubits":3,"cost":{"training_circuits":60,"training_jobs":1,"circuits_per_prediction":1,"shots":1024,"two_qubit_gates":0,"sampler_calls":0},"on_front":false,"selected":false,"descriptors":{}}','{"validation": {"running": [0.8, 0.8, 0.8666666666666667, 0.8974358974358975, 0.8958333333333334], "estimate": {"score": 0.8958333333333334, "replicates": [1.0277777777777786, 1.0277777777777786, 0.6055555555555578, 1.0277777777777786, 1.0277777777777786, 1.0277777777777786, 0.6055555555555578, 1.0277777777777786, 0.9818840579710155, 0.9818840579710155, 0.5688405797101481, 0.9818840579710155, 0.5688405797101481, 0.5688405797101481, 0.9818840579710155, 0.9818840579710155, 0.9818840579710155, 0.9818840579710155, 0.9818840579710155, 0.9818840579710155], "least_error": 0.02040816326530612}, "sharpness": 1.524050448170806, "reason": ""}, "price": {"cost": {"training_circuits": 60, "training_jobs": 1, "circuits_per_prediction": 1, "shots": 1024, "two_qubit_gates": 0, "sampler_calls": 0}, "n_qubits": 3}, "failed": false, "seconds_per_fit": 0.0050528526306152345, "started": 1799305942.4197025, "ended": 1799305942.4449668, "worker": "worker:1"}','worker:1',1800000000.0,1800000001.0);
CREATE TABLE users (
	name TEXT NOT NULL, 
	is_admin BOOLEAN NOT NULL, 
	max_workers INTEGER, 
	max_jobs INTEGER, 
	qpu_seconds DOUBLE, 
	PRIMARY KEY (name)
);
INSERT INTO "users" VALUES('ada',0,NULL,NULL,60.0);
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX ix_ledger_state ON ledger (state);
CREATE INDEX ix_ledger_owner ON ledger (owner);
CREATE INDEX ix_measurements_job ON measurements (job);
CREATE INDEX ix_measurements_created ON measurements (created);
COMMIT;
