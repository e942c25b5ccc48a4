CREATE INDEX cards_by_status ON cards (project, doc ->> 'status');
