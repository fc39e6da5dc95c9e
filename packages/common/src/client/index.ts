export * from './broker-link.ts';
export * from './connection.ts';
