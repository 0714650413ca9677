alter table attempts add column worker text;
