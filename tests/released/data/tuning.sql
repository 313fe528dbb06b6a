PRAGMA application_id = 1417114734;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE searches (
        tuning INTEGER NOT NULL REFERENCES tunings, request TEXT NOT NULL,
        winner TEXT NOT NULL, allowed TEXT NOT NULL, findings TEXT NOT NULL,
        PRIMARY KEY (tuning, request));
INSERT INTO "searches" VALUES(1,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(2,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(3,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(4,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(5,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(6,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(7,'d06f303a35be9feb932c01984301d9658b3d91ca70ccb9b13fb5a18cdc6dd2c1','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','0d3c22f9f3029f4a1ff013b4b01528f5f6eefe37d39402e1aaaa2ed97216827a','{"axes": {}, "notes": {}, "excluded": {"constraint: small": [4, 5]}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 8}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 8}"]}');
INSERT INTO "searches" VALUES(8,'f50b3c05a7bfa0cf8af9900037f1ec81128ab3d7f886162a98c690004020cf49','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 1}','b3060b824c0827f81501147001029d322c2bfb6cfe2708ea88c876398f6146e8','{"axes": {"BLOCK": [32, 64, 128, 256, 512], "num_warps": [1, 2, 4, 8, 16, 32]}, "notes": {"BLOCK": "it sizes the tiles of `x_ptr`, `y_ptr`"}, "excluded": {}, "tried": ["{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 1}"]}');
INSERT INTO "searches" VALUES(9,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
INSERT INTO "searches" VALUES(10,'f56602c2db0bf8bc1758d5db5bdc8d1046937b8c628c51df0fdc016517320f9e','{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ff8493685de137376502a4ad3299d0ac0bac5b010cb3d0b30faaec0479fe9523','{"axes": {}, "notes": {}, "excluded": {}, "tried": ["{\"BLOCK\": 32, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 64, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}", "{\"BLOCK\": 128, \"num_ctas\": 1, \"num_stages\": 3, \"num_warps\": 4}"]}');
CREATE TABLE trials (
        tuning INTEGER NOT NULL REFERENCES tunings, config TEXT NOT NULL,
        status TEXT NOT NULL, seconds REAL, predicted REAL, camp TEXT, detail TEXT,
        PRIMARY KEY (tuning, config));
INSERT INTO "trials" VALUES(1,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00354320870825843925e-06,NULL,NULL);
INSERT INTO "trials" VALUES(1,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00435760065699745046e-06,NULL,NULL);
INSERT INTO "trials" VALUES(1,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00599024423697451556e-06,NULL,NULL);
INSERT INTO "trials" VALUES(2,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00358542326051632716e-06,NULL,NULL);
INSERT INTO "trials" VALUES(2,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00439981494637781611e-06,NULL,NULL);
INSERT INTO "trials" VALUES(2,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00603245769523768314e-06,NULL,NULL);
INSERT INTO "trials" VALUES(3,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.0039670782277319988e-06,NULL,NULL);
INSERT INTO "trials" VALUES(3,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00478146748919461034e-06,NULL,NULL);
INSERT INTO "trials" VALUES(3,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00641410263060339727e-06,NULL,NULL);
INSERT INTO "trials" VALUES(4,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00354320875802e-06,NULL,NULL);
INSERT INTO "trials" VALUES(4,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00435760070668101502e-06,NULL,NULL);
INSERT INTO "trials" VALUES(4,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00599024428650646138e-06,NULL,NULL);
INSERT INTO "trials" VALUES(5,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00354320877479118298e-06,NULL,NULL);
INSERT INTO "trials" VALUES(5,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00435760072342685584e-06,NULL,NULL);
INSERT INTO "trials" VALUES(5,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00599024430320063347e-06,NULL,NULL);
INSERT INTO "trials" VALUES(6,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00383957146797664393e-06,NULL,NULL);
INSERT INTO "trials" VALUES(6,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00465396154897581865e-06,NULL,NULL);
INSERT INTO "trials" VALUES(6,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00628659925067213271e-06,NULL,NULL);
INSERT INTO "trials" VALUES(7,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00354320880861066708e-06,NULL,NULL);
INSERT INTO "trials" VALUES(7,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00435760075719467208e-06,NULL,NULL);
INSERT INTO "trials" VALUES(7,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 8}','ran',3.99999999999999964958e-05,7.00916219811496867247e-06,NULL,NULL);
INSERT INTO "trials" VALUES(7,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 8}','ran',8.0e-06,7.00997654505972487767e-06,NULL,NULL);
INSERT INTO "trials" VALUES(8,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00435760077421749273e-06,NULL,NULL);
INSERT INTO "trials" VALUES(8,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 1}','ran',1.0e-06,7.02491796350098135319e-06,NULL,NULL);
INSERT INTO "trials" VALUES(9,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',3.6e-05,7.00354320884280200001e-06,NULL,NULL);
INSERT INTO "trials" VALUES(9,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.0e-06,7.00435760079133264057e-06,NULL,NULL);
INSERT INTO "trials" VALUES(9,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.8e-05,7.00599024437089804798e-06,NULL,NULL);
INSERT INTO "trials" VALUES(10,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',6.36199999917153e-05,7.0035432088600374262e-06,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}',NULL);
INSERT INTO "trials" VALUES(10,'{"BLOCK": 64, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',4.73859999772230366943e-05,7.00435760080854180912e-06,'{"BLOCK": 32, "num_ctas": 1, "num_stages": 3, "num_warps": 4}',NULL);
INSERT INTO "trials" VALUES(10,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','ran',7.08470000176930625457e-05,7.00599024438805385254e-06,'{"BLOCK": 128, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','309 of the 309 elements of `y_ptr` differ, by up to 1');
CREATE TABLE tunings (
        id INTEGER PRIMARY KEY,
        kernel TEXT NOT NULL, source TEXT NOT NULL, target TEXT NOT NULL, compiler TEXT NOT NULL,
        meter TEXT NOT NULL, key TEXT NOT NULL,
        UNIQUE (kernel, source, target, compiler, meter, key));
INSERT INTO "tunings" VALUES(1,'plain','df6db03750e7f0acf16be06919d2888b3f59cb57c69e62722ec2c73145a49b34','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 300, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(2,'helpers','9e420cb6aa2e8936a9d7dddaecbcbcf52ea5eeb87423f14d6e1427fc4b686453','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 301, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(3,'constexpr_globals','43f1391c44e7e74d3a37706e23d94808a6bd7bfea4bd9b731cea5eb13a0b5f84','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 302, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(4,'module_attributes','8f31d0540878b284485830eb4e1be259a85061fcf01152cd0a0e8c70db0b349c','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 303, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(5,'enum_class','1ff57615f913faa869a89d7e318f848cb4181faebdf44aa0b2e88c6150cfb1c6','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "MODE": "Mode.DOUBLE", "n": 304, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(6,'defaults_and_annotations','c3445b456005f5444d5263c239f8a568ecc261c97f708c2eb58dfc7eb4e02e4b','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 305, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(7,'plain','df6db03750e7f0acf16be06919d2888b3f59cb57c69e62722ec2c73145a49b34','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 306, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(8,'plain','df6db03750e7f0acf16be06919d2888b3f59cb57c69e62722ec2c73145a49b34','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure','{"(grid reads)": ["BLOCK"], "n": 307, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(9,'plain','df6db03750e7f0acf16be06919d2888b3f59cb57c69e62722ec2c73145a49b34','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','measure with reference','{"(grid reads)": ["BLOCK"], "n": 308, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
INSERT INTO "tunings" VALUES(10,'wrong_at_128','0ae51a18e3bb9f9ef7adbd75948df1152f14a74d6dd9858b946a9809b2f75941','sm_90 NVIDIA H100 80GB HBM3','triton 3.9.0','gpu','{"(grid reads)": ["BLOCK"], "n": 309, "x_ptr": "torch.float32", "y_ptr": "torch.float32"}');
COMMIT;
