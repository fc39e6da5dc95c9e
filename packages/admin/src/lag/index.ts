/** Exports the lag diagnosis for the server, which keeps trends between samples. It does not load the admin client. */
export * from './diagnosis.ts';
export * from './findings.ts';
export * from './trends.ts';
