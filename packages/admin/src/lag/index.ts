/** Why groups lag, for the server too, which keeps its trends between surveys. It loads no client. */
export * from './diagnosis.ts';
export * from './findings.ts';
export * from './trends.ts';
