export * from './broker-link.ts';
export * from './cluster.ts';
export * from './connection.ts';
export * from './health.ts';
export * from './option-rules.ts';
export * from './options.ts';
export * from './routes.ts';
export * from './stderr-logger.ts';
